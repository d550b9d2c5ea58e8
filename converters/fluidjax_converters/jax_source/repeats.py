"""Finding a model's layers and repeated blocks in the flat list of its ops."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from fluidjax.bridge.interpreter import definition_of
from fluidjax.ir import OpNode, VarNode
from fluidjax_converters.jax_source.arguments import mentioned

# A function costs its reader about as much as this many lines.
_OVERHEAD = 4
_LONGEST_BLOCK, _MOST_INPUTS, _MOST_SETTINGS = 256, 4, 5


@dataclasses.dataclass(eq=False)
class Block:
    """Steps that occur several times, wired alike, with one result.

    Attributes:
        name: That of its function, which is another block's too if their text is the same.
        settings: The attributes in which its uses differ: the value of each, in each use.
        bindings: For each step, which setting gives each of its attributes.
    """

    is_layer: bool
    name: str = ""
    uses: list[Use] = dataclasses.field(default_factory=list)
    settings: dict[str, dict[Use, Any]] = dataclasses.field(default_factory=dict)
    bindings: list[dict[str, str]] = dataclasses.field(default_factory=list)

    @property
    def columns(self) -> list[tuple[Step, ...]]:
        """For each step, what stands there in each use."""
        return list(zip(*(use.steps for use in self.uses), strict=True))

    def default(self, setting: str) -> Any:
        return collections.Counter(self.settings[setting].values()).most_common(1)[0][0]


@dataclasses.dataclass(eq=False)
class Use:
    """One occurrence of a block."""

    block: Block
    steps: Sequence[Step]
    inputs: Sequence[VarNode]
    output: VarNode

    @property
    def settings(self) -> dict[str, Any]:
        return {name: values[self] for name, values in self.block.settings.items()}

    @property
    def ops(self) -> list[OpNode]:
        return [op for x in self.steps for op in (x.ops if isinstance(x, Use) else [x])]


@dataclasses.dataclass(eq=False)
class Loop:
    """Uses of one block, each of which takes the last one's result as its input `carried`."""

    uses: Sequence[Use]
    carried: int

    @property
    def block(self) -> Block:
        return self.uses[0].block


Step: TypeAlias = OpNode | Use


def reads(step: Step | Loop) -> Sequence[VarNode]:
    if isinstance(step, OpNode):
        return list(mentioned(step))
    return step.inputs if isinstance(step, Use) else step.uses[0].inputs


def writes(step: Step) -> list[VarNode]:
    return [step.output] if isinstance(step, Use) else list(step.writes())


@dataclasses.dataclass(frozen=True)
class Finder:
    """Rewrites a list of ops as uses of blocks, and loops over those.

    Attributes:
        weights: The weights that only one op reads, and that may move into a block's params.
        token: What ops must share to be one line; None for an op that stays where it is.
        settings: An op's attributes that may differ between uses.
    """

    weights: Collection[VarNode]
    token: Callable[[OpNode], Hashable | None]
    settings: Callable[[OpNode], Mapping[str, Any]]

    def structure(self, ops: Sequence[OpNode], targets: Collection[VarNode]) -> list[Step | Loop]:
        steps: list[Step] = list(ops)
        for starts, length in _Search(self, steps, targets).layers():
            steps = self._replaced(steps, targets, starts, length, is_layer=True)
        while found := _Search(self, steps, targets).best():
            steps = self._replaced(steps, targets, *found, is_layer=False)
        return list(self._looped(steps, _last_reads(steps, targets)))

    def _replaced(
        self,
        steps: Sequence[Step],
        targets: Collection[VarNode],
        starts: Sequence[Step],
        length: int,
        is_layer: bool,
    ) -> list[Step]:
        block, last, result = Block(is_layer), _last_reads(steps, targets), list(steps)
        for start in sorted(map(steps.index, starts), reverse=True):
            run = steps[start : start + length]
            written = [node for step in run for node in writes(step)]
            read = dict.fromkeys(node for step in run for node in reads(step))
            inputs = [node for node in read if node not in written and node not in self.weights]
            (output,) = (node for node in written if last.get(node, 0) >= start + length)
            block.uses.insert(0, Use(block, run, inputs, output))
            result[start : start + length] = block.uses[:1]
        settings, block.bindings = self.differences(block.columns)
        block.settings = {n: dict(zip(block.uses, x, strict=True)) for n, x in settings.items()}
        return result

    def differences(
        self, columns: Sequence[Sequence[Step]]
    ) -> tuple[dict[str, list[Any]], list[dict[str, str]]]:
        """A block's `settings` and `bindings`. Attributes that vary together are one setting."""
        settings: dict[str, list[Any]] = {}
        bindings: list[dict[str, str]] = []
        for column in columns:
            given = [x.settings if isinstance(x, Use) else self.settings(x) for x in column]
            bindings.append({})
            for name in given[0]:
                values = [each[name] for each in given]
                if len(set(map(repr, values))) > 1:
                    names = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
                    shared = next(x for x in names if settings.setdefault(x, values) == values)
                    bindings[-1][name] = shared
        return settings, bindings

    def has_weights(self, step: Step) -> bool:
        ops = step.ops if isinstance(step, Use) else [step]
        return any(node in self.weights for op in ops for node in reads(op))

    def _looped(self, steps: Sequence[Step], last: Mapping[VarNode, int]) -> Iterator[Step | Loop]:
        def link(at: int) -> int | None:
            """Which input of the next step this one gives, if nothing else changes between them."""
            a, b = steps[at], steps[at + 1] if at + 1 < len(steps) else None
            if not (isinstance(a, Use) and isinstance(b, Use) and a.block is b.block):
                return None
            pairs = enumerate(zip(a.inputs, b.inputs, strict=True))
            changed = [index for index, (old, new) in pairs if old is not new]
            follows = len(changed) == 1 and b.inputs[changed[0]] is a.output
            alike = a.settings == b.settings and self.has_weights(a)
            return changed[0] if follows and alike and last[a.output] == at + 1 else None

        at = 0
        while at < len(steps):
            end, carried = at, link(at)
            while carried is not None and link(end) == carried:
                end += 1
            uses = [x for x in steps[at : end + 1] if isinstance(x, Use)]
            yield steps[at] if carried is None else Loop(uses, carried)
            at = end + 1


def _last_reads(steps: Sequence[Step], targets: Collection[VarNode]) -> dict[VarNode, int]:
    last = {node: at for at, step in enumerate(steps) for node in reads(step)}
    return last | dict.fromkeys(targets, len(steps))


@dataclasses.dataclass
class _Window:
    """Consecutive steps, which grow by one at a time.

    Attributes:
        numbers: For each value that they mention, its place in the order of first mention.
        leaving: What they write that a later step reads.
    """

    start: int
    end: int
    numbers: dict[VarNode, int] = dataclasses.field(default_factory=dict)
    inputs: list[VarNode] = dataclasses.field(default_factory=list)
    leaving: set[VarNode] = dataclasses.field(default_factory=set)


class _Search:
    def __init__(self, finder: Finder, steps: Sequence[Step], targets: Collection[VarNode]) -> None:
        self._finder, self._steps, self._last = finder, steps, _last_reads(steps, targets)
        self._reads = list(map(reads, steps))
        tokens = [x.block if isinstance(x, Use) else finder.token(x) for x in steps]
        numbers = {token: number for number, token in enumerate(tokens) if token is not None}
        self._tokens = list(map(numbers.get, tokens))

    def _grow(self, window: _Window) -> Hashable | None:
        """Add the next step. Returns what it is and how it is wired, unless it cannot be added."""
        at, numbers, wiring = window.end, window.numbers, list[int]()
        if at == len(self._steps) or self._tokens[at] is None:
            return None
        for node in self._reads[at]:
            if node not in numbers and node not in self._finder.weights:
                numbers[node] = len(numbers)
                window.inputs.append(node)
            wiring.append(numbers.get(node, -1))
            window.leaving -= {node} if self._last[node] == at else set()
        for node in writes(self._steps[at]):
            numbers[node] = len(numbers)
            window.leaving |= {node} if node in self._last else set()
        window.end += 1
        return (self._tokens[at], *wiring) if len(window.inputs) <= _MOST_INPUTS else None

    def _cuts_a_run(self, window: _Window) -> bool:
        """Whether it would take only some of the turns of a loop."""
        pairs = (self._steps[max(at - 1, 0) : at + 1] for at in (window.start, window.end))
        blocks = ([x.block for x in pair if isinstance(x, Use)] for pair in pairs)
        return any(len(x) == 2 and x[0] is x[1] and not x[0].is_layer for x in blocks)

    def layers(self) -> list[tuple[list[Step], int]]:
        """Each op that has weights, with those after it that only add weights of their own."""
        found: dict[tuple[Hashable, ...], list[Step]] = collections.defaultdict(list)
        start = 0
        while start < len(self._steps):
            wiring = self._layer(start)
            found[wiring].append(self._steps[start])
            start += max(len(wiring) - 1, 1)
        return [(starts, len(x) - 1) for x, starts in found.items() if x and starts[1:]]

    def _layer(self, start: int) -> tuple[Hashable, ...]:
        window, wiring, weights = _Window(start, start), list[Hashable](), 0
        best: tuple[Hashable, ...] = ()
        of_weights = set[VarNode]()
        while token := self._grow(window):
            step, read = self._steps[window.end - 1], self._reads[window.end - 1]
            own = [node for node in read if node in self._finder.weights or node in of_weights]
            is_product = isinstance(step, OpNode) and definition_of(step).traits.product
            if not own or (wiring and is_product) or len(window.inputs) != 1:
                break
            wiring.append(token)
            weights += len(own)
            of_weights.update(writes(step) if len(own) == len(read) else ())
            if len(window.leaving) == 1 and weights > 1:
                best = (*wiring, *(window.numbers[node] for node in window.leaving))
        return best

    def _saved(self, starts: Sequence[int], length: int) -> int:
        """The lines that a function saves. Uses in a row become a loop, which is worth more."""
        steps = self._steps[starts[0] : starts[0] + length]
        in_a_row = sum(b - a == length for a, b in itertools.pairwise(starts))
        in_a_row *= any(map(self._finder.has_weights, steps))
        inner = [x.block for x in steps if isinstance(x, Use) and not x.block.is_layer]
        # What holds a block twice is more likely a chance run of them than a block itself.
        chance = _OVERHEAD * (len(inner) - len(set(inner)))
        return len(starts) * (length - 1) - length - _OVERHEAD + 2 * in_a_row - chance

    def best(self) -> tuple[list[Step], int] | None:
        """The first steps and the length of the runs whose function would save the most lines."""
        groups = [[_Window(at, at) for at in range(len(self._steps))]]
        candidates: list[tuple[int, list[int], int]] = []
        for length in range(1, _LONGEST_BLOCK + 1):
            grown: dict[Hashable, list[_Window]] = collections.defaultdict(list)
            for number, group in enumerate(groups):
                for window in group:
                    if token := self._grow(window):
                        grown[number, token].append(window)
            groups = [x for x in grown.values() if x[-1].start - x[0].start >= length]
            for group in groups:
                for starts in _with_one_result([x for x in group if not self._cuts_a_run(x)]):
                    saved = self._saved(starts, length) - 2 * (len(group[0].inputs) - 1)
                    candidates.append((saved, starts, length))

        @functools.cache
        def worth(index: int) -> tuple[int, int]:
            saved, starts, length = candidates[index]
            columns = [[self._steps[x + at] for x in starts] for at in range(length)]
            count = len(self._finder.differences(columns)[0])
            # Of two rotations of a cycle, the later ends on a layer's norm or activation.
            return saved - count if count <= _MOST_SETTINGS else 0, starts[0]

        chosen = None
        for index in sorted(range(len(candidates)), key=lambda at: -candidates[at][0]):
            if candidates[index][0] < (1 if chosen is None else worth(chosen)[0]):
                break
            if worth(index)[0] > 0 and (chosen is None or worth(index) > worth(chosen)):
                chosen = index
        if chosen is None:
            return None
        return [self._steps[start] for start in candidates[chosen][1]], candidates[chosen][2]


def _with_one_result(windows: Sequence[_Window]) -> Iterator[list[int]]:
    """The starts of those that have the same one result, and do not overlap."""
    starts: dict[int, list[int]] = collections.defaultdict(list)
    for window in windows:
        if len(window.leaving) == 1:
            same = starts[window.numbers[next(iter(window.leaving))]]
            if not same or window.start - same[-1] >= window.end - window.start:
                same.append(window.start)
    return (same for same in starts.values() if same[1:])
