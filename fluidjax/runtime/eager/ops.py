"""An op apart from any variables, set up once and then called on values again and again."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
from jax import Array
from jax.extend import core

from fluidjax.bridge.attributes import override_value
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.gradients import Position, Values
from fluidjax.bridge.interpreter import SEEDS, Context, blame, definition_of, positions, run_op
from fluidjax.bridge.op_kernels import Backward, NumpyOp
from fluidjax.bridge.step import traced_step
from fluidjax.bridge.support import require_support
from fluidjax.cache import Cache
from fluidjax.ir import Graph, Operator, OpNode, Program, VarNode
from fluidjax.ir.backward.grad_op_makers import Names, gradient_ops
from fluidjax.ir.graph import PREVIOUS, NodeSlots, overriding_inputs
from fluidjax.ir.program import GRAD
from fluidjax.ops.registry import definitions, forward_type, parameter_name
from fluidjax.runtime.eager.values import Form, zeros
from fluidjax.values import SparseRows

# From the data of an op's inputs to that of its outputs, and their pullback if one is kept.
Compute: TypeAlias = Callable[[list[Any]], tuple[list[Any], Backward | None]]

CONTEXT = Context(for_xla=False)
_VARIANTS_KEPT = 256
_serial_numbers = itertools.count()


class Derivative(NamedTuple):
    """The inputs and outputs that gradients pass between, and any op that passes them."""

    inputs: frozenset[int]
    outputs: frozenset[int]
    rule: EagerOp | None = None


class EagerOp:
    """An op on a list of arguments, which holds a tensor for each of the names `arguments`.

    Args:
        source: What it was made from, for Fluid's gradient. Without one, JAX derives everything.

    Attributes:
        reads, writes: The argument for each of its inputs, and for each of its outputs.
        overwrites: For each output that takes the place of an input, that input.
        numbers: The inputs that stand for attributes, whose values the op must know.
        inspects: The inputs that it is known to check.
        compiles: Whether it may be part of a compiled step, as far as is known.
    """

    def __init__(self, node: OpNode, arguments: Sequence[str], source: Operator | None) -> None:
        self.node, self.arguments, self._source = node, arguments, source
        definition = self.definition = definition_of(node)
        computed = {slot.name for slot in definition.outputs}
        node.outputs = {slot: nodes for slot, nodes in node.outputs.items() if slot in computed}
        node.inputs = {s: nodes for s, nodes in node.inputs.items() if s not in definition.ignores}
        self.reads = [arguments.index(x.name) for x in node.reads()]
        self.writes = [arguments.index(y.name) for y in node.writes()]
        self.overwrites = {
            output: self.reads.index(argument)
            for output, argument in enumerate(self.writes)
            if argument in self.reads
        }
        self.draws = "rng" in definition.attributes
        if self.draws:
            node.inputs = node.inputs | {SEEDS: [VarNode(SEEDS)]}
        self.inputs = [position for position, _ in positions(node.inputs)]
        self.outputs = [position for position, _ in positions(node.outputs)]
        self._overrides = {
            name: [list(node.reads()).index(x) for x in nodes]
            for name, nodes in overriding_inputs(definition, node)
            if Array not in definition.attribute_types[name]
        }
        self.numbers = [index for indices in self._overrides.values() for index in indices]
        self.inspects: frozenset[int] = frozenset()
        self.compiles = not (definition.host or definition.effects or definition.traits.measures)
        self.starts_empty = bool(
            definition.host or definition.traits.creates_state or PREVIOUS in node.inputs
        )
        takes_rows = any(SparseRows in types for types in definition.input_types)
        self.may_scatter = takes_rows and bool(self.overwrites)
        self._computes: dict[tuple[int, ...], Compute] = {}
        self._gradients: dict[tuple[tuple[int, ...], ...], Gradient] = {}
        self._serial_number = next(_serial_numbers)

    @classmethod
    def of(cls, op: Operator, arguments: Sequence[str], exact: bool = False) -> EagerOp:
        """With `exact`, the gradient is JAX's for every input, whatever Fluid's would be."""
        block = Program().global_block()
        block.add_copy(op)
        (node,) = Graph(block).ops
        require_support([node])
        return cls(node, arguments, None if exact else op)

    def __repr__(self) -> str:
        return f"<{self.node.type} {self._serial_number}>"

    @functools.cached_property
    def derivative(self) -> Derivative:
        if self._source is None:
            return Derivative(frozenset(range(len(self.reads))), frozenset(range(len(self.writes))))
        ops = gradient_ops(self._source, Names(_gradient_name, _gradient_name, lambda name: True))
        read = [name for op in ops for name in op.input_arg_names]
        written = [name for op in ops for name in op.output_arg_names]

        def among(arguments: Sequence[int], names: Sequence[str]) -> frozenset[int]:
            gradients = (self.arguments[argument] + GRAD for argument in arguments)
            return frozenset(index for index, name in enumerate(gradients) if name in names)

        is_written_out = len(ops) == 1 and ops[0].type in definitions()
        rule = None
        if is_written_out and (forward_type(ops[0].type) or self.definition.effects):
            rule = EagerOp.of(ops[0], list(dict.fromkeys(read + written)), exact=True)
        return Derivative(among(self.reads, written), among(self.writes, read), rule)

    @functools.cached_property
    def _variants(self) -> Cache[EagerOp]:
        return Cache(_VARIANTS_KEPT)

    def given(self, numbers: dict[int, Any]) -> EagerOp:
        """This op with attributes in place of the inputs `numbers`, whose data these are."""
        attrs = {
            name: override_value(self.definition, name, [numbers[i] for i in indices], ValueError)
            for name, indices in self._overrides.items()
        }

        def make() -> EagerOp:
            gone = {slot.name for name in attrs for slot in self.definition.overrides[name]}
            inputs = {s: xs for s, xs in self.node.inputs.items() if s not in {*gone, SEEDS}}
            others = {k: x for k, x in self.node.attrs.items() if parameter_name(k) not in attrs}
            listed = {name: list(x) if type(x) is tuple else x for name, x in attrs.items()}
            node = self.node.on(inputs, attrs=others | listed)
            return EagerOp(node, self.arguments, self._source)

        return self._variants.get(tuple(attrs.values()), make)

    def compute(self, wrt: tuple[int, ...] = ()) -> Compute:
        """The op in NumPy, keeping a pullback to the inputs `wrt` if there are any."""
        if wrt not in self._computes:
            self._computes[wrt] = self._kernel(wrt)
        return self._computes[wrt]

    def _kernel(self, wrt: tuple[int, ...]) -> Compute:
        of = tuple(sorted(self.derivative.outputs)) if wrt else ()
        gradients = [self.gradient(of, wrt).node] if wrt else []
        kernel, outputs = NumpyOp(self.node, self.outputs, gradients, CONTEXT), self.outputs

        def compute(data: list[Any]) -> tuple[list[Any], Backward | None]:
            results, pullback = kernel(data, CONTEXT)
            return list(map(results.get, outputs)), pullback

        return compute

    def evaluate(self, data: Sequence[Any], context: Context) -> list[Any]:
        """The op as a JAX function."""
        inputs: Values = dict(zip(self.inputs, data, strict=True))
        with blame(self.node, inputs):
            return list(map(run_op(self.node, inputs, context).get, self.outputs))

    def gradient(self, of: tuple[int, ...], wrt: tuple[int, ...]) -> Gradient:
        if (of, wrt) not in self._gradients:
            self._gradients[of, wrt] = Gradient(self, of, wrt)
        return self._gradients[of, wrt]

    def checker(self, forms: Sequence[Form]) -> Callable[[list[Any]], object] | None:
        """What makes the op's checks alone, from the data of `inspects`, if it has any.

        This is where the op learns what it `inspects`, and whether it `compiles`.
        """
        specs = [form.made_of(jax.ShapeDtypeStruct) for form in forms]

        def status(*data: Any) -> Any:
            return traced_step(lambda: (self.evaluate(data, Context()), {}), {})[2].status

        try:
            jaxpr = jax.make_jaxpr(status)(*specs).jaxpr
        except Cut:
            self.compiles = False
            return None
        if not jaxpr.outvars:
            return None
        owners = [index for index, spec in enumerate(specs) for _ in jax.tree.leaves(spec)]
        needed = _needed(jaxpr)
        read = {index for index, x in zip(owners, jaxpr.invars, strict=True) if x in needed}
        self.inspects |= read
        kernel, blanks = NumpyOp(self.node, (), (), CONTEXT), [f.made_of(zeros) for f in forms]
        return lambda values: kernel(
            [values[i].on_host() if i in read else blank for i, blank in enumerate(blanks)], CONTEXT
        )


def _gradient_name(name: str) -> str:
    return name + GRAD


def _needed(jaxpr: Any) -> set[Any]:
    """The variables that a jaxpr's results depend on."""
    needed = {x for x in jaxpr.outvars if not isinstance(x, core.Literal)}
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed.update(x for x in equation.invars if not isinstance(x, core.Literal))
    return needed


class Gradient:
    """From an op's inputs and the cotangents of its outputs `of` to the gradients of `wrt`."""

    inspects: frozenset[int] = frozenset()

    def __init__(self, forward: EagerOp, of: tuple[int, ...], wrt: tuple[int, ...]) -> None:
        self.forward, self.wrt, self.overwrites = forward, wrt, dict[int, int]()
        self._of = [forward.outputs[index] for index in of]
        self._wrt = [forward.inputs[index] for index in wrt]
        self.inputs = [*forward.inputs, *((slot + GRAD, i) for slot, i in self._of)]
        self.outputs = [(slot + GRAD, i) for slot, i in self._wrt]

    def __repr__(self) -> str:
        return f"<gradient of {self.forward} from {self._of} to {self._wrt}>"

    @property
    def compiles(self) -> bool:
        return self.forward.compiles

    @functools.cached_property
    def node(self) -> OpNode:
        forward = self.forward.node
        inputs, outputs = (
            slots_of(side, [VarNode(slot) for slot, _ in side])
            for side in (self.inputs, self.outputs)
        )
        return OpNode(f"{forward.type}_grad", inputs, outputs, forward.attrs, forward=forward)

    def compute(self, pullback: Backward | None = None) -> Compute:
        """With no pullback from the forward pass, which was compiled, the op runs again."""
        return functools.partial(self._pull, pullback)

    def _pull(self, pullback: Backward | None, data: list[Any]) -> tuple[list[Any], None]:
        count = len(self.forward.inputs)
        pullback = pullback or self.forward.compute(self.wrt)(data[:count])[1]
        assert pullback is not None
        gradients = pullback(dict(zip(self._of, data[count:], strict=True)))
        return list(map(gradients.get, self._wrt)), None


def slots_of(places: Sequence[Position], nodes: Sequence[VarNode]) -> NodeSlots:
    slots: NodeSlots = {}
    for (slot, index), node in zip(places, nodes, strict=True):
        filled = slots.setdefault(slot, [])
        filled += [*[None] * (index - len(filled)), node]
    return slots
