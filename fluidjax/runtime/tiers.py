"""When a shape moves from NumPy to XLA.

The tiers differ in the last bits, so the move is decided by counting calls and work, and never by
the clock. Compiling starts earlier, in the background; if it has not finished by then, we wait.
"""

import collections
import contextlib
import contextvars
import dataclasses
import math
import threading
from collections.abc import Iterator
from typing import Any

from fluidjax.bridge.numpy_program import Work
from fluidjax.runtime.compilations import Compilation
from fluidjax.values.buckets import Bucket, Buckets

# Estimates in microseconds: what NumPy loses to XLA, what a product takes in either tier, and what
# XLA takes to compile.
_PER_OP, _PER_ITERATION, _ELEMENTS_PER_MICROSECOND, _PRODUCTS_PER_MICROSECOND = 15, 100, 500, 300
_TO_COMPILE, _TO_COMPILE_AN_OP, _TO_COMPILE_LOOPS = 100_000, 15_000, 1_000_000
# Compiling starts once NumPy has lost this fraction of its cost.
_HEAD_START = 0.5
# A segment's first few shapes need not wait for that: most programs have no more. They start after
# so many calls, and may be waited for this long. Sharing a bucket is less of a sign of a long job.
_FIRST_SHAPES, SAME_SHAPE, SAME_BUCKET = 8, 8, 200
_SHORT_WAIT, _FEWEST_CALLS_MEANWHILE = 700_000, 24
# What a compilation costs beyond the first figure must have been lost in this part before then.
_CHEAP, _DOWN_PAYMENT = 2_000_000, 0.05
_COMPILED_KEPT, _SHAPES_KEPT = 128, 4096
_PADDED, _NEVER_PADDED = -1, -2


_at_once = contextvars.ContextVar("at_once", default=False)


@contextlib.contextmanager
def compiling_at_once() -> Iterator[None]:
    """The shapes that are run in the block move to XLA, whatever their counts."""
    token = _at_once.set(True)
    try:
        yield
    finally:
        _at_once.reset(token)


@dataclasses.dataclass(slots=True)
class Count:
    """What one shape of one segment has run.

    Attributes:
        loss: What XLA would have saved of the time `spent` in NumPy.
        cost: That of compiling.
        due: The call from which XLA runs it. 0 until compiling has been decided on.
        last_used: The number of its last call, among those of all shapes.
    """

    calls: int = 0
    loss: int = 0
    cost: int = 0
    due: int = 0
    last_used: int = 0
    spent: int = 0
    compilation: Compilation | None = None

    def add(self, work: Work, iterations: int) -> None:
        """Note what one call in NumPy did."""
        loss = work.ops * _PER_OP + iterations * _PER_ITERATION
        loss += work.elements // _ELEMENTS_PER_MICROSECOND
        self.loss += loss
        self.spent += loss + work.products // _PRODUCTS_PER_MICROSECOND
        self.cost = (
            _TO_COMPILE + work.ops * _TO_COMPILE_AN_OP + bool(iterations) * _TO_COMPILE_LOOPS
        )


class History:
    """All that the last bits of an executable's results depend on, so a checkpoint records it.

    Attributes:
        cut: The segments that XLA could not compile whole.
    """

    def __init__(self) -> None:
        self.buckets, self.cut, self._calls = Buckets(), set[str](), 0
        self._cold: collections.OrderedDict[tuple[str, str], Count] = collections.OrderedDict()
        self._hot: collections.OrderedDict[tuple[str, str], Count] = collections.OrderedDict()
        self._rows: dict[str, int] = {}
        self._lock = threading.Lock()

    def count(self, segment: str, shape: str, patience: int, at_once: bool) -> Count:
        """Count a call, and decide whether to compile."""
        key, at_once = (segment, shape), at_once or _at_once.get()
        with self._lock:
            self._calls += 1
            if count := self._hot.get(key):
                self._hot.move_to_end(key)
                count.due = 1 if at_once else count.due
            else:
                count = self._cold.pop(key, None) or Count()
                if at_once or segment in self.cut:
                    count.due = 1
                elif count.calls and self._has_room():
                    count.due = self._due(count, segment, patience)
                kept, limit = (
                    (self._hot, _COMPILED_KEPT) if count.due else (self._cold, _SHAPES_KEPT)
                )
                kept[key] = count
                if len(kept) > limit:
                    kept.popitem(last=False)
            count.calls, count.last_used = count.calls + 1, self._calls
            return count

    def _has_room(self) -> bool:
        """Shapes in use are not pushed out, or more than fit would be compiled for ever."""
        if len(self._hot) < _COMPILED_KEPT:
            return True
        return self._calls - next(iter(self._hot.values())).last_used > _SHAPES_KEPT

    def _due(self, count: Count, segment: str, patience: int) -> int:
        repaid = count.loss >= _HEAD_START * count.cost > 0
        promising = count.calls >= patience and count.loss >= _DOWN_PAYMENT * (count.cost - _CHEAP)
        if not (repaid or promising) or not count.spent:
            return 0
        # NumPy carries on for about as long as the compilation should take.
        more = math.ceil(count.cost * count.calls / count.spent)
        if sum(key[0] == segment for key in self._hot) >= _FIRST_SHAPES:
            return count.calls + 1 + more if repaid else 0
        sooner = math.ceil((count.cost - _SHORT_WAIT) * count.calls / count.spent)
        return count.calls + 1 + min(more, max(sooner, _FEWEST_CALLS_MEANWHILE))

    def rows_vary(self, name: str, rows: int) -> bool:
        """Whether to pad a dense result of a host op, such as boxes: once its rows have varied."""
        if self._rows.setdefault(name, rows) not in (rows, _NEVER_PADDED):
            self._rows[name] = _PADDED
        return self._rows[name] == _PADDED

    def stop_padding(self, names: list[str]) -> bool:
        """Never pad those rows again. Returns whether any was being padded."""
        were_padded = _PADDED in map(self._rows.get, names)
        self._rows |= dict.fromkeys(names if were_padded else (), _NEVER_PADDED)
        return were_padded

    def to_json(self) -> dict[str, Any]:
        counts = (*self._cold.items(), *self._hot.items())
        return {
            "buckets": [(bucket.sizes, bucket.bounds) for bucket in self.buckets],
            "counts": [
                [*key, c.calls, c.loss, c.cost, c.due, c.last_used, c.spent] for key, c in counts
            ],
            "cut": sorted(self.cut),
            "rows": dict(self._rows),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Go on from `to_json`'s. A checkpoint of fluidjax 0.1 has only the buckets."""
        for parts in saved["buckets"]:
            self.buckets.add(Bucket(*(tuple(map(tuple, part)) for part in parts)))
        for segment, shape, *numbers in saved.get("counts", ()):
            count = Count(*map(int, numbers))  # type: ignore[arg-type]
            (self._hot if count.due else self._cold)[str(segment), str(shape)] = count
            self._calls = max(self._calls, count.last_used)
        self.cut.update(saved.get("cut", ()))
        self._rows.update(saved.get("rows", ()))
