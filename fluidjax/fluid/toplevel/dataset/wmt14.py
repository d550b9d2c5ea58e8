"""A part of WMT 2014, from French to English."""

from collections.abc import Iterator
from typing import Any

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common, translation

__all__ = ["gen", "get_dict", "test", "train"]

URL_TRAIN = "http://paddlemodels.bj.bcebos.com/wmt/wmt14.tgz"
MD5_TRAIN = "0791583d57d5beb693b9414c5b36798c"
_LONGEST = 80


def _archive() -> str:
    return common.download(URL_TRAIN, "wmt14", MD5_TRAIN)


def get_dict(dict_size: int, reverse: bool = True) -> tuple[dict[Any, Any], ...]:
    """The first words of the source's and the target's dictionaries: by id, or ids by word."""
    files = sorted(common.members(_archive(), lambda name: name.endswith(("src.dict", "trg.dict"))))
    lists = ([line.strip().decode() for line in data.splitlines()[:dict_size]] for _, data in files)
    return tuple(translation.numbered(words, reverse) for words in lists)


def _part(name: str, dict_size: int) -> Reader:
    path = _archive()

    def reader() -> Iterator[tuple[list[int], ...]]:
        dictionaries = get_dict(dict_size, reverse=False)
        for source, target in translation.pairs(path, lambda x: x.endswith(f"{name}/{name}")):
            if max(len(source) + 2, len(target)) <= _LONGEST:
                yield translation.sample((source, target), dictionaries)

    return reader


def train(dict_size: int) -> Reader:
    return _part("train", dict_size)


def test(dict_size: int) -> Reader:
    return _part("test", dict_size)


def gen(dict_size: int) -> Reader:
    return _part("gen", dict_size)
