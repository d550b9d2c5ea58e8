"""The test set of CoNLL-2005, for labelling semantic roles. It has no free training set.

A sample is one verb of one sentence, as nine lists of the sentence's length: the words; each of the
five words around the verb, repeated; the verb, repeated; a mark on those five; and the labels.
"""

import gzip
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common

__all__ = ["get_dict", "get_embedding", "test"]

_PREFIX = "http://paddlemodels.bj.bcebos.com/conll05st"
DATA_URL, DATA_MD5 = f"{_PREFIX}/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc"
WORDDICT_URL, WORDDICT_MD5 = f"{_PREFIX}%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa"
VERBDICT_URL, VERBDICT_MD5 = f"{_PREFIX}%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c"
TRGDICT_URL, TRGDICT_MD5 = f"{_PREFIX}%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751"
EMB_URL, EMB_MD5 = f"{_PREFIX}%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7"
UNK_IDX = 0


def _lines(url: str, md5: str) -> list[str]:
    text = Path(common.download(url, "conll05st", md5)).read_text("utf-8")
    return [line.strip() for line in text.splitlines()]


def get_dict() -> tuple[dict[str, int], ...]:
    """The ids of words, of verbs and of labels. Roles are in sorted order, and "O" is last."""
    roles = {tag[2:] for tag in _lines(TRGDICT_URL, TRGDICT_MD5) if tag[:2] in ("B-", "I-")}
    labels = [*(f"{part}-{role}" for role in sorted(roles) for part in "BI"), "O"]
    lists = _lines(WORDDICT_URL, WORDDICT_MD5), _lines(VERBDICT_URL, VERBDICT_MD5), labels
    return tuple({word: number for number, word in enumerate(words)} for words in lists)


def get_embedding() -> str:
    """The path of the words' trained vectors."""
    return common.download(EMB_URL, "conll05st", EMB_MD5)


def _tags(column: Sequence[str]) -> Iterator[str]:
    """B-, I- and O tags, from brackets such as `(A0*`, `*`, `*)`."""
    role = ""
    for cell in column:
        opened = cell.partition("*")[0].removeprefix("(")
        yield f"B-{opened}" if opened else f"I-{role}" if role else "O"
        role = "" if cell.endswith(")") else opened or role


def _propositions(path: str) -> Iterator[tuple[list[str], str, list[str]]]:
    names = [f"conll05st-release/test.wsj/{part}/test.wsj.{part}.gz" for part in ("words", "props")]
    files = dict(common.members(path, names.__contains__))
    with common.parsing(path):
        words, props = (gzip.decompress(files[name]).decode().splitlines() for name in names)
    rows = [[*word.split(), *cells.split()] for word, cells in zip(words, props, strict=False)]
    for is_sentence, group in itertools.groupby(rows, bool):
        if is_sentence:
            sentence, verbs, *columns = map(list, zip(*group, strict=True))
            for verb, column in zip((v for v in verbs if v != "-"), columns, strict=False):
                yield sentence, verb, list(_tags(column))


def test() -> Reader:
    path, (words, verbs, labels) = common.download(DATA_URL, "conll05st", DATA_MD5), get_dict()

    def reader() -> Iterator[tuple[Any, ...]]:
        for sentence, verb, tags in _propositions(path):
            at, length = tags.index("B-V"), len(sentence)
            ids = [words.get(word, UNK_IDX) for word in ("bos", "bos", *sentence, "eos", "eos")]
            repeated = ([id] * length for id in (*ids[at : at + 5], verbs.get(verb)))
            near = [int(abs(position - at) <= 2) for position in range(length)]
            yield ids[2:-2], *repeated, near, list(map(labels.get, tags))

    return reader
