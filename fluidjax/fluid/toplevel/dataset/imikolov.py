"""The Penn Treebank's text. A sample is an n-gram of ids, or a sentence and the same shifted."""

import collections
import enum
from collections.abc import Iterator, Mapping
from typing import Any

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common

__all__ = ["DataType", "build_dict", "test", "train"]

URL = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz"
MD5 = "30177ea32e27c525793142b6bf2c8e2d"


class DataType(enum.IntEnum):
    NGRAM = 1
    SEQ = 2


def _sentences(*parts: str) -> Iterator[list[Any]]:
    names = {f"simple-examples/data/ptb.{part}.txt" for part in parts}
    for _, text in common.members(common.download(URL, "imikolov", MD5), names.__contains__):
        yield from (["<s>", *line.split(), "<e>"] for line in text.splitlines())


def build_dict(min_word_freq: int = 50) -> dict[Any, int]:
    """Ids for the words, as bytes, seen more often than that, and for "<s>", "<e>" and "<unk>"."""
    words = (word for sentence in _sentences("train", "valid") for word in sentence)
    return common.vocabulary(collections.Counter(words), min_word_freq)


def _part(name: str, ids: Mapping[Any, int], n: int, data_type: DataType) -> Reader:
    if DataType(data_type) == DataType.NGRAM and n < 0:
        raise ValueError(f"an n-gram cannot have {n} words")

    def reader() -> Iterator[tuple[Any, ...]]:
        for sentence in _sentences(name):
            words = [ids.get(word, ids["<unk>"]) for word in sentence]
            if data_type == DataType.NGRAM:
                yield from (tuple(words[i : i + n]) for i in range(len(words) - n + 1))
            elif not 0 < n < len(words) - 1:
                yield words[:-1], words[1:]

    return reader


def train(word_idx: Mapping[Any, int], n: int, data_type: DataType = DataType.NGRAM) -> Reader:
    """`n` is the length of an n-gram or, if positive, that of the longest sentence to keep."""
    return _part("train", word_idx, n, data_type)


def test(word_idx: Mapping[Any, int], n: int, data_type: DataType = DataType.NGRAM) -> Reader:
    """As `train`, on the validation text."""
    return _part("valid", word_idx, n, data_type)
