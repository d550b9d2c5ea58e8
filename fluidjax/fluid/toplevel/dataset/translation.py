"""What the translation datasets share. A sample is a source, a target, and the target shifted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fluidjax.fluid.toplevel.dataset import common

START, END, UNKNOWN = MARKS = "<s>", "<e>", "<unk>"


def pairs(path: str, wanted: Callable[[str], Any]) -> Iterator[list[list[str]]]:
    """The words of each line that holds two sentences, with a tab between them."""
    for _, data in common.members(path, wanted):
        sides = (line.decode().strip().split("\t") for line in data.splitlines())
        yield from ([side.split() for side in pair] for pair in sides if len(pair) == 2)


def sample(
    pair: Sequence[Sequence[str]], dictionaries: Sequence[Mapping[str, int]]
) -> tuple[list[int], ...]:
    source, target = (
        [ids.get(word, MARKS.index(UNKNOWN)) for word in (START, *words, END)]
        for words, ids in zip(pair, dictionaries, strict=True)
    )
    return source, target[:-1], target[1:]


def numbered(words: Sequence[str], reverse: bool) -> dict[Any, Any]:
    return dict(enumerate(words)) if reverse else {word: id for id, word in enumerate(words)}
