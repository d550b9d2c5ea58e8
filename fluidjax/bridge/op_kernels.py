"""Running one op in NumPy: as a kernel that all ops like it share, or else as its code goes."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array

from fluidjax.bridge.attributes import static_attributes
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.gradients import Position, Values
from fluidjax.bridge.interpreter import (
    Context,
    blame,
    definition_of,
    linearize_op,
    positions,
    require_inputs,
    run_op,
)
from fluidjax.bridge.random import KeySource, own_seed
from fluidjax.bridge.step import Outcome, traced_step
from fluidjax.cache import Cache
from fluidjax.errors import OpError
from fluidjax.ir import OpNode
from fluidjax.ir.graph import overriding_inputs
from fluidjax.numpy_tier.eager import eagerly, to_numpy
from fluidjax.numpy_tier.kernels import Kernels, Known, OpenIntegers, Pullback, Recent
from fluidjax.numpy_tier.rules.table import frozen
from fluidjax.ops import checks
from fluidjax.ops.calling import ignores_lod, inherit
from fluidjax.ops.registry import is_built_in, parameter_name
from fluidjax.values.arrays import is_inexact
from fluidjax.values.cotangents import cotangent_like
from fluidjax.values.ragged import Ragged, values_of
from fluidjax.values.tensor_array import ListArray

# From the cotangents of an op's outputs to the gradients of its inputs.
Backward: TypeAlias = Callable[[Values], Values]

_KINDS_KEPT = 2048
# An op with a longer attribute, such as a table of weights, is not worth a kernel.
_LONGEST_ATTRIBUTE = 1024
# Beyond so many inputs, the masks and checks of rows that might be padded make a slow trace.
_MANY_INPUTS = 16
# An op keeps its last result if it has so few elements in each input, and so many in each output.
_FEW_NUMBERS, _MOST_KEPT = 8, 1 << 16

_kernels: Cache[Kernels] = Cache(_KINDS_KEPT)
_fitting = Kernels()


class NumpyOp:
    """One op of a program, with the gradient ops that differentiate it.

    Args:
        wanted: The outputs that something reads.
    """

    def __init__(
        self,
        op: OpNode,
        wanted: Collection[Position],
        gradients: Sequence[OpNode],
        context: Context,
    ) -> None:
        self._op, self._wanted, self._gradients = op, wanted, gradients
        self.positions = [position for position, _ in positions(op.inputs)]
        definition = self._definition = definition_of(op)
        self._draws = "rng" in definition.attributes or op.block is not None
        # Tensors that replace attributes are read as Python numbers, unless arrays will do.
        numbers = {
            node
            for name, nodes in overriding_inputs(definition, op)
            if Array not in definition.attribute_types[name]
            for node in nodes
        }
        self._known = {index for index, node in enumerate(op.reads()) if node in numbers}
        self._open: dict[str, Any] = {
            name: OpenIntegers(np.array(x))
            for name, x in op.attrs.items()
            if parameter_name(name) in definition.overrides and isinstance(x, list)
            if x and all(type(item) is int for item in x)
        }
        if (name := definition.traits.varies) in op.attrs:
            self._open[name] = frozen(np.array(op.attrs[name], float))
        self._kernels, self._recent = self._find_kernels(context), Recent()
        self._ignores_lod = ignores_lod(definition) and not gradients
        self._last_folded: tuple[Any, Values] | None = None

    def _find_kernels(self, context: Context) -> Kernels | None:
        op, definition, traits = self._op, self._definition, self._definition.traits
        if definition.host or (traits.measures and not self._gradients):
            return None
        # Only our own ops are known never to look an open size up in a set or a dict.
        held = map(definition_of, op.block.walk() if op.block else [op])
        new = functools.partial(Kernels, all(map(is_built_in, held)))
        if op.block is not None:
            # With no gradient to keep, a Python loop does, whatever shapes its values take.
            return new() if self._gradients else None
        if any(isinstance(x, list) and len(x) > _LONGEST_ATTRIBUTE for x in op.attrs.values()):
            return None
        if definition.effects:
            return new()
        written = {node.name for node in op.writes()}
        fixed = {name: x for name, x in op.attrs.items() if name not in self._open}
        kind = (
            *(definition, repr(static_attributes(definition, fixed)), *self._open),
            *((position, node.name in written) for position, node in positions(op.inputs)),
            *((slot, len(nodes)) for slot, nodes in (*op.inputs.items(), *op.outputs.items())),
            *(
                tuple(p for p, _ in positions(s))
                for g in self._gradients
                for s in (g.inputs, g.outputs)
            ),
            *(tuple(self._wanted), context.paddle_version, op.outer_depth),
            own_seed(op.attrs, context.program_seed) if self._draws else None,
        )
        return _kernels.get(kind, new)

    def __call__(self, values: list[Any], context: Context) -> tuple[Values, Backward | None]:
        """The wanted outputs. Writeable arrays among `values` may be overwritten."""
        if self._ignores_lod and Ragged in map(type, values) and all(map(_is_exact, values)):
            return self._without_lod(values, context), None
        if len(values) > _MANY_INPUTS and self._op.block is None:
            values = [x.values if _is_plain(x) else x for x in values]
        # An array that grows would need a trace for each length, unless a loop does the growing.
        if self._op.block is None and ListArray in map(type, values):
            return self._eagerly(values, context)
        if self._last_folded and self._last_folded[0] == _contents(values):
            return self._last_folded[1], None
        if self._kernels is None:
            return self._folded(values, context)
        if type(None) in map(type, values):
            require_inputs(self._op, dict(zip(self.positions, values, strict=True)))
        given = [self._as_known(x) if i in self._known else x for i, x in enumerate(values)]
        keys = context.keys
        seeds = (
            list(map(np.uint32, (keys.seed, self._op.index, *keys.path))) if self._draws else None
        )
        argument = given, list(self._open.values()), seeds
        try:
            trace = functools.partial(self._trace, context)
            result = self._kernels.run(trace, argument, self._recent)
        except ValueError:  # JAX leaves it to NumPy to find that open sizes do not fit a reshape.
            with blame(self._op, dict(zip(self.positions, values, strict=True))):
                raise
        if isinstance(result, Exception):
            if isinstance(result, Cut) and self._op.block is not None:
                # A loop can be counted once its counters are known, as literals are to XLA.
                reads = list(enumerate(self._op.reads()))
                wanted = {i for i, node in reads if node in result.wanted} or {
                    i for i, node in reads if not node.persistable and _is_counter(values[i])
                }
                if not wanted <= self._known:
                    self._known |= wanted
                    return self(values, context)
            answer = self._folded(values, context)
            self._kernels.give_up(argument)
            return answer
        (outputs, primals, outcome), pullback = result
        try:
            outcome.throw()
        except OpError as error:
            raise OpError(f"{self._op if self._op.block is None else ''}{error}") from None
        return outputs, pullback and (lambda given: pullback(*_fitted(given, primals)))

    def _folded(self, values: list[Any], context: Context) -> tuple[Values, Backward | None]:
        """`_eagerly`, keeping what was made of a few numbers: a loop asks for it at each turn."""
        answer = self._eagerly(values, context)
        is_small = all(type(y) is np.ndarray and y.size <= _MOST_KEPT for y in answer[0].values())
        if self._definition.folds and is_small and not self._gradients:
            contents = _contents(values)
            self._last_folded = None if contents is None else (contents, answer[0])
        return answer

    def _without_lod(self, values: list[Any], context: Context) -> Values:
        """Rows with no padding need none of the masks that a trace of ragged ones has."""
        given = dict(zip(self.positions, values, strict=True))
        outputs, _ = self(list(map(values_of, values)), context)
        sources = {slot: given.get((source, 0)) for slot, source in self._definition.lod.items()}
        return {p: inherit(y, sources.get(p[0]), None) for p, y in outputs.items()}

    def _as_known(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and self._op.block is None:
            return OpenIntegers(value)
        return None if value is None else Known(value)

    def _trace(self, context: Context, argument: Any) -> tuple[Any, Pullback | None]:
        op, (values, attributes, seeds) = copy.copy(self._op), argument
        traced = Context(
            context.paddle_version, context.program_seed, for_xla=False, shortcuts=True
        )
        attributes = [x.tolist() if x.dtype == object else x for x in attributes]
        op.attrs = op.attrs | dict(zip(self._open, attributes, strict=True))
        if seeds is not None:
            op.index = seeds[1]
            traced = dataclasses.replace(traced, keys=KeySource(seeds[0], tuple(seeds[2:])))
        (outputs, pullback), outcome = self._step(op, values, traced, shared=op.block is None)
        if pullback is None:
            return (outputs, None, outcome), None
        like = [x for x in jax.tree.leaves(pullback.outputs) if is_inexact(x)]
        primals = {p: _form(y) for p, y in pullback.outputs.items()}
        return (outputs, primals, outcome), Pullback(
            lambda ys: pullback.rebuild(*pullback.vjp(ys)), like
        )

    def _step(
        self, op: OpNode, values: Sequence[Any], context: Context, shared: bool = False
    ) -> tuple[Any, Outcome]:
        inputs = dict(zip(self.positions, values, strict=True))

        def body() -> Any:
            with blame(op, inputs):
                if shared:
                    checks.blame("")
                outputs, pullback = (
                    linearize_op(op, self._gradients, inputs, context)
                    if self._gradients
                    else (run_op(op, inputs, context), None)
                )
            return ({p: outputs[p] for p in self._wanted if p in outputs}, pullback), {}

        results, _, outcome = traced_step(body, {})
        return results, outcome

    def _eagerly(self, values: list[Any], context: Context) -> tuple[Values, Backward | None]:
        op, context = self._op, dataclasses.replace(context, on_host=True, for_xla=False)
        if op.block is None or self._gradients:
            values = list(map(read_only, values))
        else:  # The ops inside take what they need, from whichever device it is on.
            values = [x if isinstance(x, Array) else read_only(x) for x in values]
        # A reader or a user's function may use JAX for itself.
        calls_out = self._definition.host and self._definition.effects
        with jax.core.eval_context() if calls_out else eagerly():
            (outputs, pullback), outcome = self._step(op, values, context)
        if outcome.status is not None:
            to_numpy(outcome).throw()

        def backward(cotangents: Values) -> Values:
            with eagerly():
                return to_numpy(pullback(to_numpy(cotangents)))  # type: ignore[no-any-return]

        return {p: read_only(y) for p, y in outputs.items()}, pullback and backward


def read_only(value: Any) -> Any:
    """`to_numpy`, made quick for the usual values."""
    if type(value) is np.ndarray:
        return frozen(value)
    if type(value) is ListArray:
        return value.settled(to_numpy)
    if type(value) is Ragged and value.count is None:
        arrays: list[Any] = [value.values, *value.offsets]
        if all(type(x) is np.ndarray for x in arrays):
            return Ragged(frozen(arrays[0]), tuple(map(frozen, arrays[1:])), value.bounds)
    return to_numpy(value)


def _contents(values: Sequence[Any]) -> list[Any] | None:
    if all(type(x) is np.ndarray and x.size <= _FEW_NUMBERS for x in values):
        return [(x.dtype, x.shape, x.tobytes()) for x in values]
    return None


def _is_exact(x: Any) -> bool:
    return type(x) is not Ragged or bool(x.offsets and x.count is None and x.num_rows == x.capacity)


def _is_plain(x: Any) -> bool:
    """Whether `x` is rows with neither a LoD nor any padding."""
    return type(x) is Ragged and not x.offsets and bool(x.num_rows == x.capacity)


def _is_counter(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "iu"


def _form(value: Any) -> Any:
    """All that a cotangent has to be fitted to: for an array, its shape and dtype."""
    return (value.shape, value.dtype) if isinstance(value, Array | np.ndarray) else value


def _fitted(cotangents: Values, primals: Values) -> list[Any]:
    """The floating-point leaves of the cotangents, each in the form of its primal."""
    leaves = []
    for position in sorted(primals):
        given, primal = cotangents.get(position), primals[position]
        if type(primal) is tuple:
            if type(given) is np.ndarray and (given.shape, given.dtype) == primal:
                leaves += [given] * is_inexact(given)
                continue
            primal = np.broadcast_to(np.zeros((), primal[1]), primal[0])
        argument = to_numpy((given, primal))
        result = _fitting.run(lambda pair: (cotangent_like(*pair), None), argument)
        if isinstance(result, Exception):
            with eagerly():
                result = to_numpy(cotangent_like(*argument)), None
            _fitting.give_up(argument)
        leaves += filter(is_inexact, jax.tree.leaves(result[0]))
    return leaves
