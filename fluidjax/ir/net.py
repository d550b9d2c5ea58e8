"""NetOp: an operator made of operators."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from fluidjax.errors import FluidError
from fluidjax.ir.backward.builder import BackwardBuilder
from fluidjax.ir.program import EMPTY, Block, Operator, Program

Names = Mapping[str, str | Sequence[str]]


class NetOp:
    """Operators that run in order. Any of them may be a net itself."""

    def __init__(self, ops: Iterable[Operator | NetOp] = ()) -> None:
        self._ops: list[Operator | NetOp] = []
        self._sealed = False
        for op in ops:
            self.append(op)

    @property
    def ops(self) -> tuple[Operator | NetOp, ...]:
        return tuple(self._ops)

    @property
    def sealed(self) -> bool:
        return self._sealed

    def append(
        self,
        op: Operator | NetOp | str,
        inputs: Names | None = None,
        outputs: Names | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Self:
        """Add an operator, a net, or a new op of the given type, slots and attributes."""
        return self.insert(len(self._ops), op, inputs, outputs, attrs)

    def insert(
        self,
        position: int,
        op: Operator | NetOp | str,
        inputs: Names | None = None,
        outputs: Names | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Self:
        """As `append`, at any position up to the number of children."""
        if self._sealed:
            raise FluidError("the net is sealed, so no op can be added to it")
        if not 0 <= position <= len(self._ops):
            raise FluidError(f"a net of {len(self._ops)} ops has no position {position}")
        if isinstance(op, str):
            op = Program().global_block().add_op(op, _slots(inputs), _slots(outputs), attrs)
        elif not isinstance(op, Operator | NetOp):
            raise FluidError(f"a net holds operators and nets, not a {type(op).__name__}")
        elif inputs or outputs or attrs:
            raise FluidError("slots and attributes go with the name of a type, not with an op")
        elif isinstance(op, NetOp) and op._holds(self):
            raise FluidError("a net cannot hold itself")
        self._ops.insert(position, op)
        return self

    def _holds(self, net: NetOp) -> bool:
        return self is net or any(op._holds(net) for op in self._ops if isinstance(op, NetOp))

    def seal(self) -> Self:
        """End the adding of ops, here and in the nets inside, which fixes the interface."""
        self._sealed = True
        for op in self._ops:
            if isinstance(op, NetOp):
                op.seal()
        return self

    def leaves(self) -> Iterator[Operator]:
        """The plain operators, in the order in which they run."""
        for op in self._ops:
            yield from op.leaves() if isinstance(op, NetOp) else [op]

    def _interface(self) -> tuple[set[str], set[str], set[str]]:
        inputs, outputs, temporaries = set[str](), set[str](), set[str]()
        for op in self.leaves():
            for name in op.input_arg_names:
                (temporaries if name in outputs else inputs).add(name)
            outputs.update(name for name in op.output_arg_names if name != EMPTY)
        return inputs - {EMPTY}, outputs, temporaries

    @property
    def inputs(self) -> list[str]:
        """The names that are read before any child writes them, sorted."""
        return sorted(self._interface()[0])

    @property
    def outputs(self) -> list[str]:
        """All the names that are written, sorted. One may be an input too."""
        return sorted(self._interface()[1])

    @property
    def temporaries(self) -> list[str]:
        """The outputs that a later child reads, sorted."""
        return sorted(self._interface()[2])

    @property
    def temporary_index(self) -> list[int]:
        """Where the temporaries are among the outputs."""
        temporaries = self._interface()[2]
        return [index for index, name in enumerate(self.outputs) if name in temporaries]

    def backward(self, no_grad: Collection[str] = (), of: Collection[str] | None = None) -> Self:
        """The children's backward nets in reverse, from `y@GRAD` to `x@GRAD`, sealed.

        Where several ops write one gradient, each writes a renamed part and a `sum` adds them up.

        Args:
            no_grad: The names whose gradients are not wanted.
            of: The outputs whose gradients will be given. By default all that no child reads.
        """
        _, outputs, temporaries = self._interface()
        if unknown := sorted(set(of or ()) - outputs):
            raise FluidError(f"the net has no output {unknown[0]!r}")
        if of is None:
            of = outputs - temporaries - set(no_grad) - _scratch_outputs(self)
        builder = BackwardBuilder(lambda name, block: name in no_grad)
        groups = iter(builder.reverse(list(self.leaves()), of))
        return type(self)([*self._mirrored(groups).ops, *next(groups)]).seal()

    def _mirrored(self, groups: Iterator[list[Operator]]) -> NetOp:
        """This net in reverse, with the next group of ops in place of each plain operator."""
        return type(self)(
            op._mirrored(groups) if isinstance(op, NetOp) else type(self)(next(groups))
            for op in reversed(self._ops)
        )

    def add_to(self, block: Block) -> list[Operator]:
        """Append copies of the plain operators to `block`."""
        return [block.add_copy(op) for op in list(self.leaves())]

    def __str__(self) -> str:
        lines = (line for op in self._ops for line in _describe(op).splitlines())
        return "\n    ".join([repr(self), *lines])

    def __repr__(self) -> str:
        return f"net({' '.join(self.inputs)}) -> {' '.join(self.outputs)}".rstrip()


def _slots(names: Names | None) -> dict[str, list[str]]:
    return {slot: [n] if isinstance(n, str) else list(n) for slot, n in (names or {}).items()}


def _describe(op: Operator | NetOp) -> str:
    return str(op) if isinstance(op, NetOp) else Operator.__repr__(op)


def _scratch_outputs(net: NetOp) -> set[str]:
    """Outputs such as a dropout's mask, whose gradient no op would read."""
    return {name for op in net.leaves() for name in BackwardBuilder.undifferentiated_outputs(op)}
