"""Generators that turn raw lines into slot text, usually as a dataset's pipe command."""

import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fluidjax.fluid.data_feeder import FeedValueError, in_groups

__all__ = ["MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

Sample = Iterable[tuple[str, Sequence[Any]]]


class DataGenerator:
    """Override `generate_sample`, and perhaps `generate_batch`. A sample lists (name, values)."""

    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """How many samples `generate_batch` gets at a time."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[Sample | None]]:
        """A function that yields the samples of one line. None is skipped."""
        raise NotImplementedError(f"{type(self).__name__} must override generate_sample")

    def generate_batch(self, samples: list[Sample]) -> Callable[[], Iterable[Sample]]:
        """A function that yields these samples, after any work that needs them together."""
        return lambda: samples

    def run_from_stdin(self) -> None:
        self._write(sys.stdin)

    def run_from_memory(self) -> None:
        """Write the samples of `generate_sample(None)`."""
        self._write([None])

    def _write(self, lines: Iterable[str | None]) -> None:
        samples = (s for line in lines for s in self.generate_sample(line)() if s is not None)
        for batch in in_groups(samples, self.batch_size_, drop_last=False):
            sys.stdout.writelines(map(self._gen_str, self.generate_batch(batch)()))

    def _gen_str(self, line: Sample) -> str:
        """One line of slot text. Scripts call and override this, so it keeps Fluid's name."""
        raise NotImplementedError("subclass MultiSlotDataGenerator rather than DataGenerator")


class MultiSlotStringDataGenerator(DataGenerator):
    """Writes values that are already text, unchecked."""

    def _gen_str(self, line: Sample) -> str:
        return " ".join(" ".join([str(len(values)), *values]) for _, values in line) + "\n"


class MultiSlotDataGenerator(DataGenerator):
    """Writes numbers, and checks that every sample has the slots of the first."""

    _slot_names: list[str] | None = None

    def _gen_str(self, line: Sample) -> str:
        try:
            slots = [(name, list(values)) for name, values in line]
        except (TypeError, ValueError):
            raise FeedValueError(f"expected pairs of a name and its values, not {line!r}") from None
        names = [name for name, _ in slots]
        self._slot_names = self._slot_names or names
        if names != self._slot_names:
            raise FeedValueError(
                f"a sample has the slots {names}; the first had {self._slot_names}"
            )
        return " ".join(token for slot in slots for token in _tokens(*slot)) + "\n"


def _tokens(name: str, values: Sequence[Any]) -> Iterator[str]:
    if not values:
        raise FeedValueError(f"the slot {name!r} is empty; give it a padding value such as 0")
    yield str(len(values))
    for value in values:
        if type(value) in (int, float):
            yield str(value)
        elif isinstance(value, numbers.Real):
            yield str(int(value) if isinstance(value, numbers.Integral) else value)
        else:
            raise FeedValueError(f"the slot {name!r} takes numbers, not {value!r}")
