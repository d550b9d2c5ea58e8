"""MovieLens 1M. A sample is a user's `value()`, a film's, and a rating between -3 and 5."""

import dataclasses
import functools
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common

__all__ = [
    "age_table", "get_movie_title_dict", "max_job_id", "max_movie_id", "max_user_id",
    "movie_categories", "movie_info", "test", "train", "user_info",
]  # fmt: skip

URL = "https://dataset.bj.bcebos.com/movielens%2Fml-1m.zip"
MD5 = "c4d9eecfca2ab87c1945afe126590906"

age_table = [1, 18, 25, 35, 45, 50, 56]


@dataclasses.dataclass
class MovieInfo:
    index: int
    categories: list[str]
    title: str

    def value(self) -> list[Any]:
        """Its id, the ids of its genres, and those of the words of its title."""
        genres, words = movie_categories(), get_movie_title_dict()
        title = [words[word] for word in self.title.lower().split()]
        return [self.index, [genres[genre] for genre in self.categories], title]


@dataclasses.dataclass
class UserInfo:
    index: int
    is_male: bool
    age: int
    job_id: int

    def value(self) -> list[int]:
        """The user's id, 1 for a woman, the place of the age in `age_table`, and the job's id."""
        return [self.index, int(not self.is_male), self.age, self.job_id]


def _table(name: str) -> Iterator[list[str]]:
    path = common.download(URL, "movielens", MD5)
    with common.parsing(path), zipfile.ZipFile(path) as archive:
        lines = archive.read(f"ml-1m/{name}.dat").splitlines()
    return (line.decode("latin-1").strip().split("::") for line in lines)


def _numbered(words: Iterable[str]) -> dict[str, int]:
    """Fluid numbers these in the order of a set, which differs from one process to the next."""
    return {word: number for number, word in enumerate(sorted(set(words)))}


@functools.cache
def movie_info() -> dict[int, MovieInfo]:
    return {
        int(index): MovieInfo(int(index), genres.split("|"), re.sub(r"\(\d+\)$", "", title))
        for index, title, genres in _table("movies")
    }


@functools.cache
def user_info() -> dict[int, UserInfo]:
    return {
        int(index): UserInfo(int(index), sex == "M", age_table.index(int(age)), int(job))
        for index, sex, age, job, _ in _table("users")
    }


@functools.cache
def movie_categories() -> dict[str, int]:
    return _numbered(genre for film in movie_info().values() for genre in film.categories)


@functools.cache
def get_movie_title_dict() -> dict[str, int]:
    return _numbered(word for film in movie_info().values() for word in film.title.lower().split())


def max_movie_id() -> int:
    return max(movie_info())


def max_user_id() -> int:
    return max(user_info())


def max_job_id() -> int:
    return max(user.job_id for user in user_info().values())


def _part(is_test: bool, seed: int, test_ratio: float) -> Reader:
    def reader() -> Iterator[list[Any]]:
        users, films, draw = user_info(), movie_info(), np.random.RandomState(seed).random_sample
        for user, film, stars, _ in _table("ratings"):
            if (draw() < test_ratio) == is_test:
                yield [*users[int(user)].value(), *films[int(film)].value(), [2 * float(stars) - 5]]

    return reader


def train(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    return _part(False, rand_seed, test_ratio)


def test(rand_seed: int = 0, test_ratio: float = 0.1) -> Reader:
    return _part(True, rand_seed, test_ratio)
