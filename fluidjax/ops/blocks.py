"""What a control-flow op knows of its sub-block."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class NeedsKnownValues(Exception):
    """An op could be compiled if it knew some of the variables that its sub-block reads."""

    def __init__(self, names: Sequence[str], reason: str) -> None:
        super().__init__(reason)
        self.names = names


@dataclasses.dataclass(frozen=True)
class SubBlock:
    """A sub-block, as a function of named values.

    Attributes:
        run: Takes the values of the names that the block reads, the names wanted back, and a step
            number that sets random ops apart. It runs only the ops that those names need.
        reads: Takes names that the block writes, and gives the names that they depend on.
        writes: The names outside the block that it writes.
        arrays: The names outside the block that are tensor arrays.
        slots: The variables' names in each slot of the op that owns the block.
        differentiated: Whether the op's gradient is being taken.
        on_host: Whether the op runs outside XLA, where all values are known.
    """

    run: Callable[[Mapping[str, Any], Sequence[str], Any], dict[str, Any]]
    reads: Callable[[Sequence[str]], Sequence[str]]
    writes: Sequence[str]
    arrays: Sequence[str]
    slots: Mapping[str, Sequence[str]]
    differentiated: bool = False
    on_host: bool = False
