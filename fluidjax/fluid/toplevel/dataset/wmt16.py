"""Multi30K, from WMT 2016, between English and German."""

import collections
from collections.abc import Iterator
from typing import Any

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common, translation

__all__ = ["fetch", "get_dict", "test", "train", "validation"]

DATA_URL = "http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz"
DATA_MD5 = "0c38be43600334966403524a40dcd81e"
# In the order of the files' columns.
_MOST_WORDS = {"en": 11250, "de": 19220}


def fetch() -> str:
    return common.download(DATA_URL, "wmt16", DATA_MD5)


def _column(lang: str) -> int:
    if lang not in _MOST_WORDS:
        raise ValueError(f"the language is 'en' or 'de', not {lang!r}")
    return list(_MOST_WORDS).index(lang)


def get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """Ids for the three marks, and then for the training set's commonest words."""
    column, pairs = _column(lang), translation.pairs(fetch(), "wmt16/train".__eq__)
    counts = collections.Counter(word for pair in pairs for word in pair[column])
    words = [*translation.MARKS, *(word for word, _ in counts.most_common())]
    return translation.numbered(words[: min(dict_size, _MOST_WORDS[lang])], reverse)


def _part(name: str, source_size: int, target_size: int, lang: str) -> Reader:
    column, path = _column(lang), fetch()

    def reader() -> Iterator[tuple[list[int], ...]]:
        ids = get_dict(lang, source_size), get_dict(list(_MOST_WORDS)[1 - column], target_size)
        for pair in translation.pairs(path, f"wmt16/{name}".__eq__):
            yield translation.sample((pair[column], pair[1 - column]), ids)

    return reader


def train(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    return _part("train", src_dict_size, trg_dict_size, src_lang)


def test(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    return _part("test", src_dict_size, trg_dict_size, src_lang)


def validation(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    return _part("val", src_dict_size, trg_dict_size, src_lang)
