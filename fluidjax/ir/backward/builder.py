"""The backward net: which gradients flow, what they are called, and where their parts add up."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from fluidjax.errors import UnsupportedError
from fluidjax.formats.attributes import AttrType
from fluidjax.formats.kinds import Kind
from fluidjax.ir.backward.grad_op_makers import Names, backward_op, gradient_ops
from fluidjax.ir.backward.second_gradients import SecondGradients, is_real, lacks_second_gradient
from fluidjax.ir.program import EMPTY, GRAD, Block, Operator, Slots


@dataclasses.dataclass(frozen=True)
class _Mention:
    """One place where an op names a gradient."""

    op: Operator
    side: str
    slot: str
    index: int

    def rename(self, name: str) -> None:
        slots = {slot: list(names) for slot, names in getattr(self.op, self.side).items()}
        slots[self.slot][self.index] = name
        self.op.set_slots(**{self.side: slots})


@dataclasses.dataclass
class _Gradient:
    """The gradient of one value: whole, with its mentions, or in parts that await their sum.

    Attributes:
        given: Whether it comes from outside the net, so that its name cannot change.
    """

    name: str
    given: bool = False
    mentions: list[_Mention] = dataclasses.field(default_factory=list)
    parts: list[str] = dataclasses.field(default_factory=list)


class BackwardBuilder:
    """One backward pass through one block's ops.

    Args:
        stops: Whether the gradient of a name, as seen from a block, is not wanted.
        home: The block that the backward ops are for. Names that it has are not used again.
        skips: Whether an op is left out, although a gradient reaches it.

    Attributes:
        primals: For each gradient, and each part of one, the name that it is the gradient of.
    """

    def __init__(
        self,
        stops: Callable[[str, Block], bool],
        home: Block | None = None,
        skips: Callable[[Operator], bool] = lambda op: False,
    ) -> None:
        self.primals: dict[str, str] = {}
        self._stops, self._home, self._skips = stops, home, skips
        self._live: dict[str, _Gradient] = {}
        self._names: dict[str, str] = {}
        self._parts: dict[str, int] = {}
        self._in_loop = False
        self._earlier: list[Operator] = []
        self._last: Operator | None = None
        self._second_gradients = functools.cache(SecondGradients)

    def name(self, primal: str) -> str:
        """`x@GRAD`, or where an earlier pass has taken that, `grad/grad/x@GRAD` and so on."""
        if primal not in self._names:
            name = primal + GRAD
            while self._home and self._home.idx == 0 and name in self._home.vars:
                name = "grad/" * (1 if name.startswith("grad/") else 2) + name
            self._names[primal] = name
            self.primals[name] = primal
        return self._names[primal]

    def result(self, primal: str) -> str | None:
        """The name of the gradient of `primal` as an input of the reversed ops, if it has one."""
        return self._live[primal].name if primal in self._live else None

    def reverse(
        self, ops: Sequence[Operator], seeds: Iterable[str] = (), seeded_by: Sequence[Operator] = ()
    ) -> list[list[Operator]]:
        """The gradient ops of each op, from the last, and then the sums that remain.

        They start from the gradients of `seeds`, or from those that `seeded_by` writes.
        """
        self._earlier = list(ops)
        self._live = {seed: _Gradient(self.name(seed), given=True) for seed in seeds}
        for op in seeded_by:
            self._note_writes(op)
        groups = [self._differentiate(self._earlier.pop()) for _ in ops]
        return [*groups, self._sums(list(self._live))]

    @staticmethod
    def undifferentiated_outputs(op: Operator) -> set[str]:
        """The outputs whose gradients the op's own gradient does not read."""
        if "sub_block" in op.attrs:
            return set()
        names = Names(lambda name: name + GRAD, lambda name: name + GRAD, lambda name: True)
        read = {name for each in gradient_ops(op, names) for name in each.input_arg_names}
        return {name for name in op.output_arg_names if name + GRAD not in read}

    def _differentiate(self, op: Operator) -> list[Operator]:
        if op.type == "increment" and op.inputs["X"] == op.outputs["Out"]:
            return self._rewind(op)
        written = [name for name in op.output_arg_names if name in self._live]
        if not written:
            return []
        asked: dict[str, str] = {}

        def cotangent(name: str) -> str:
            return EMPTY if name == EMPTY else asked.setdefault(name, self.name(name))

        def gradient(name: str) -> str:
            return EMPTY if name == EMPTY or self._stops(name, op.block) else self.name(name)

        names = Names(cotangent, gradient, self._live.__contains__)
        if self._skips(op) or all(gradient(name) == EMPTY for name in op.input_arg_names):
            ops = []
        elif "sub_block" in op.attrs:
            ops = [self._control_flow(op, names)]
        elif lacks_second_gradient(op):
            ops = self._second_gradients(op.block).of(op, names)
        else:
            ops = gradient_ops(op, names)
        flowing = any(name in self._live for name in asked) or op.type == "while"
        ops = [each for each in ops if flowing and set(each.output_arg_names) - {EMPTY}]
        first = [*self._sums(asked), *self._zeros(op, asked)] if ops else []
        for each in ops:
            self._note_reads(each, asked)
        # Before this op, what it overwrote was another value, with a gradient of its own.
        replaced = {self.primals.get(name) for each in ops for name in each.output_arg_names}
        for name in written:
            partly = "sub_block" in op.attrs or op.type == "write_to_array"
            if name in replaced or not partly:
                first += self._sums([name])
                self._live.pop(name, None)
        for each in ops:
            self._note_writes(each)
        return first + ops

    def _rewind(self, op: Operator) -> list[Operator]:
        """Count back, since the gradient of an earlier access to an array needs its index."""
        (counter,) = op.inputs["X"]
        variable = op.block.find_var(counter)
        indexed = any(
            counter in earlier.inputs.get("X" if earlier.type == "while" else "I", ())
            for earlier in self._earlier
        )
        if not (self._in_loop or indexed) or (variable and variable.persistable):
            return []
        return [backward_op(op, op.type, op.inputs, op.outputs, {"step": -op.attrs.get("step", 1)})]

    def _zeros(self, op: Operator, asked: dict[str, str]) -> list[Operator]:
        def shaped_like(name: str) -> str:
            # For a gradient, its primal has the same shape and costs nothing to compute.
            primal = name.partition(GRAD)[0]
            return primal if op.block.find_var(primal) else name

        return [
            backward_op(op, "fill_zeros_like", {"X": [shaped_like(name)]}, {"Out": [cotangent]})
            for name, cotangent in asked.items()
            if name not in self._live and not _is_array(name, op.block)
        ]

    def _sums(self, primals: Iterable[str]) -> list[Operator]:
        sums = []
        for gradient in (self._live[name] for name in primals if name in self._live):
            if gradient.parts and self._last:
                slots = {"X": gradient.parts}, {"Out": [gradient.name]}
                sums.append(backward_op(self._last, "sum", *slots, {"use_mkldnn": False}))
                gradient.parts, gradient.mentions = [], [_Mention(sums[-1], "outputs", "Out", 0)]
        return sums

    def _note_reads(self, op: Operator, asked: dict[str, str]) -> None:
        for name, mention in _mentions(op, "inputs"):
            if (primal := self.primals.get(name, "")) in asked and primal in self._live:
                self._live[primal].mentions.append(mention)

    def _note_writes(self, op: Operator) -> None:
        self._last = op
        for name, mention in _mentions(op, "outputs"):
            if (primal := self.primals.get(name)) is None:
                continue
            gradient = self._live.get(primal)
            # A loop fills the entries of an array's gradient in place, one for each iteration.
            if gradient is None or (gradient.given and _is_array(primal, op.block)):
                self._live[primal] = _Gradient(name, mentions=[mention])
                continue
            if gradient.given:
                gradient.given, gradient.parts = False, [name]
            elif not gradient.parts:
                self._split_off(gradient, gradient.mentions, op.block)
            self._split_off(gradient, [mention], op.block)

    def _split_off(self, gradient: _Gradient, mentions: Sequence[_Mention], block: Block) -> None:
        number = self._parts[gradient.name] = self._parts.get(gradient.name, -1) + 1
        part = f"{gradient.name}@RENAME@block{block.idx}@{number}"
        self.primals[part] = self.primals[gradient.name]
        gradient.parts.append(part)
        for mention in mentions:
            mention.rename(part)

    def _control_flow(self, op: Operator, names: Names) -> Operator:
        """The gradient op, with a new block for the backward of the op's own."""
        if op.type not in ("while", "conditional_block", "recurrent"):
            raise UnsupportedError(f"there is no gradient for the control-flow op {op.type}")
        program = op.block.program
        forward = program.blocks[op.attrs["sub_block"]]
        block = program.add_block((self._home or op.block).idx)
        block.forward_block_idx = forward.idx
        inner = BackwardBuilder(self._stops, block)
        inner._in_loop = self._in_loop or op.type == "while"
        seeds = self._seeds(op, names)
        for each in itertools.chain(*inner.reverse(forward.ops, seeds)):
            block.add_copy(each)
        self.primals |= inner.primals
        written = {name for each in block.ops for name in each.output_arg_names}
        read = {name for each in block.ops for name in each.input_arg_names}

        def gradients(outer: Sequence[str], inside: Sequence[str] | None = None) -> list[str]:
            pairs = zip(outer, inside or outer, strict=True)
            return [names.gradient(x) if y + GRAD in written else EMPTY for x, y in pairs]

        inputs: Slots
        if op.type == "recurrent":
            inputs = {"outputs@GRAD": names.cotangents(op.outputs["outputs"])}
            inputs = {**op.inputs, **inputs, "step_scopes@GRAD": op.outputs["step_scopes"]}
            states = {"initial_states": op.attrs.get("ex_states")}
            outputs = {s + GRAD: gradients(xs, states.get(s)) for s, xs in op.inputs.items()}
        elif op.type == "conditional_block":
            inputs = {**op.inputs, "Out@GRAD": names.flowing(op.outputs["Out"])}
            outputs = {"Input@GRAD": gradients(op.inputs.get("Input", ()))}
        else:
            used = [name for name in seeds if name + GRAD in read]
            inputs = {"X": op.inputs["X"], "Out@GRAD": names.cotangents(used)}
            outputs = {"X@GRAD": gradients(op.inputs["X"])}
        gradient = backward_op(
            op, op.type + "_grad", {**op.outputs, **inputs}, outputs, inherit=True
        )
        gradient.set_attr("sub_block", block)
        if op.type == "conditional_block":
            gradient.remove_attr("skip_eager_deletion_vars")
        if op.type == "while":
            gradient.set_attr(
                "original_output_grad", [name + GRAD for name in used], AttrType.STRINGS
            )
        return gradient

    def _seeds(self, op: Operator, names: Names) -> Collection[str]:
        """The names in the op's block that have gradients when the block ends."""
        if op.type == "recurrent":
            return [*op.attrs.get("states", ()), *op.outputs["outputs"]]
        # What one iteration writes and the next reads has one, even if nothing else reads it.
        carried = op.inputs["X"] if op.type == "while" else ()
        return [
            name
            for name in op.outputs["Out"]
            if names.flows(name)
            or (name in carried and names.gradient(name) != EMPTY and is_real(name, op.block))
        ]


def _mentions(op: Operator, side: str) -> list[tuple[str, _Mention]]:
    return [
        (name, _Mention(op, side, slot, index))
        for slot, names in getattr(op, side).items()
        for index, name in enumerate(names)
    ]


def _is_array(name: str, block: Block) -> bool:
    variable = block.find_var(name)
    return variable is not None and variable.kind == Kind.LOD_TENSOR_ARRAY
