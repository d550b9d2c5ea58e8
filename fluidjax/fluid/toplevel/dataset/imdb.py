"""Film reviews. A sample is a list of word ids, and 0 if it is positive or 1 if negative."""

import collections
import re
import string
from collections.abc import Iterator, Mapping
from typing import Any

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common

__all__ = ["build_dict", "test", "train", "word_dict"]

URL = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz"
MD5 = "7c2ac02c03563afcf9b574c7e56c153a"


def _reviews(pattern: str | re.Pattern[str]) -> Iterator[tuple[str, list[bytes]]]:
    for name, text in common.members(common.download(URL, "imdb", MD5), re.compile(pattern).match):
        yield name, text.lower().translate(None, string.punctuation.encode()).split()


def build_dict(pattern: str | re.Pattern[str], cutoff: int) -> dict[Any, int]:
    """Ids for the words, as bytes, that the matching files have more than `cutoff` times."""
    words = (word for _, review in _reviews(pattern) for word in review)
    return common.vocabulary(collections.Counter(words), cutoff)


def word_dict() -> dict[Any, int]:
    """The vocabulary of all labelled reviews."""
    return build_dict(r"aclImdb/(train|test)/(pos|neg)/.*\.txt$", 150)


def _part(folder: str, ids: Mapping[Any, int]) -> Reader:
    unknown = ids["<unk>"]
    samples = [
        ([ids.get(word, unknown) for word in review], int("/neg/" in name))
        for name, review in _reviews(rf"aclImdb/{folder}/(pos|neg)/.*\.txt$")
    ]
    samples.sort(key=lambda sample: sample[1])
    return lambda: iter(samples)


def train(word_idx: Mapping[Any, int]) -> Reader:
    return _part("train", word_idx)


def test(word_idx: Mapping[Any, int]) -> Reader:
    return _part("test", word_idx)
