"""Evaluating op nodes in order, on traced values or on real ones. No op is known here by name."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

import jax

from fluidjax.bridge.attributes import override_value, static_attributes
from fluidjax.bridge.cuts import NOT_KNOWN, Cut
from fluidjax.bridge.gradients import Position, Pullback, Values, limit_gradient, linearize
from fluidjax.bridge.known import call_keeping_known
from fluidjax.bridge.messages import describe_failure, describe_missing
from fluidjax.bridge.random import KeySource, own_seed
from fluidjax.bridge.symbolic import Sizes
from fluidjax.errors import FluidError, OpError, UnsupportedError
from fluidjax.ir import Graph, OpNode, VarNode
from fluidjax.ir.graph import READS, WRITES, NodeSlots, free_variables, names, overriding_inputs
from fluidjax.ir.passes.gradients import given_cotangents
from fluidjax.ir.passes.prune import needed_ops
from fluidjax.ir.program import GRAD
from fluidjax.ops import checks
from fluidjax.ops.blocks import NeedsKnownValues, SubBlock
from fluidjax.ops.calling import NeedsExactRows, call
from fluidjax.ops.cpu.shortcuts import with_shortcut
from fluidjax.ops.registry import OpDef, Slot, definitions
from fluidjax.ops.versions import FLUID
from fluidjax.values.arrays import is_traced
from fluidjax.values.tensor_array import Irregular

Environment: TypeAlias = dict[VarNode, Any]

# An eager op brings the two words of its key as an input, so that it draws alike wherever it runs.
SEEDS = "@Seeds"

_FIRST_KEYS = KeySource.of(0)


@dataclasses.dataclass(frozen=True)
class Context:
    """What ops depend on besides their inputs.

    Attributes:
        on_host: Whether the ops run one by one on real values, rather than being traced.
        for_xla: Whether XLA will compile the trace. Otherwise NumPy runs it.
        shortcuts: Whether a CPU kernel may stand in for an op. No caller can differentiate it.
        run_block: How a sub-block runs on the host. By default its ops are evaluated one by one.
        sizes: What is known of symbolic dimensions, if the trace has any.
        on_write: What is shown each value as soon as an op has written it.
    """

    paddle_version: int = FLUID
    program_seed: int = 0
    keys: KeySource = _FIRST_KEYS
    on_host: bool = False
    for_xla: bool = True
    shortcuts: bool = False
    run_block: (
        Callable[[Sequence[OpNode], Sequence[VarNode], Environment, Context], None] | None
    ) = None
    sizes: Sizes | None = None
    on_write: Callable[[VarNode, Any], None] | None = None


def definition_of(op: OpNode) -> OpDef:
    """The definition that `op` runs, or that it differentiates."""
    return definitions()[(op.forward or op).type]


def has_effects(op: OpNode) -> bool:
    """Whether `op` must run even if nothing reads it. An unknown op must, to be refused."""
    if op.forward is not None:
        return False
    if op.block is not None and any(map(has_effects, op.block.ops)):
        return True
    return op.type not in definitions() or definitions()[op.type].effects


def is_random(op: OpNode) -> bool:
    block = (op.forward or op).block
    return "rng" in definition_of(op).attributes or any(map(is_random, block.ops if block else ()))


def draws(op: OpNode) -> bool:
    """Whether the op needs random keys. Dropout and its kin do not at inference."""
    op = op.forward or op
    if op.block:
        return any(map(draws, op.block.ops))
    taken = definition_of(op).attributes
    return "rng" in taken and not ("is_test" in taken and op.attrs.get("is_test"))


def apply_op(
    type: str,
    inputs: Mapping[str, Sequence[Any]],
    attrs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, int] | None = None,
    context: Context | None = None,
) -> dict[str, list[Any]]:
    """Run one op on the values in its slots, just as a program would.

    Args:
        outputs: How many values to take from each output slot. By default one from each.
    """
    if type not in definitions():
        raise UnsupportedError(f"there is no op {type!r}")
    counts = outputs or {slot.name: 1 for slot in definitions()[type].outputs}
    given = {slot: [VarNode(slot) for _ in values] for slot, values in inputs.items()}
    taken = {slot: [VarNode(slot, 1) for _ in range(count)] for slot, count in counts.items()}
    env = {n: x for slot in given for n, x in zip(given[slot], inputs[slot], strict=True)}
    op = OpNode(type, cast(NodeSlots, given), cast(NodeSlots, taken), dict(attrs or {}))
    evaluate([op], env, context or Context(on_host=not is_traced(inputs)))
    return {slot: list(map(env.get, nodes)) for slot, nodes in taken.items()}


def evaluate(ops: Sequence[OpNode], env: Environment, context: Context) -> None:
    """Run `ops`, adding what they write to `env`."""
    gradients = collections.defaultdict(list)
    for op in ops:
        if op.forward is not None:
            gradients[op.forward].append(op)
    pullbacks: dict[OpNode, Pullback] = {}
    for op in ops:
        inputs = {position: env.get(node) for position, node in positions(op.inputs)}
        with blame(op, inputs):
            if op.forward is not None:
                # A forward op that ran in another computation is run again.
                if op.forward not in pullbacks:
                    _, pullbacks[op.forward] = linearize_op(
                        op.forward, gradients[op.forward], inputs, context
                    )
                outputs = _pull_back(pullbacks[op.forward], inputs)
            elif op in gradients:
                outputs, pullbacks[op] = linearize_op(op, gradients[op], inputs, context)
            else:
                outputs = run_op(op, inputs, context)
        for position, node in positions(op.outputs):
            if position in outputs:
                env[node] = limit_gradient(outputs[position], node.gradient_range)
                if context.on_write:
                    context.on_write(node, env[node])


def positions(slots: NodeSlots) -> Iterator[tuple[Position, VarNode]]:
    for slot, nodes in slots.items():
        yield from (((slot, index), node) for index, node in enumerate(nodes) if node)


def _without_suffix(values: Mapping[Position, Any]) -> Values:
    return {(s.removesuffix(GRAD), i): x for (s, i), x in values.items() if s.endswith(GRAD)}


def _pull_back(pullback: Pullback, inputs: Values) -> Values:
    return {(s + GRAD, i): g for (s, i), g in pullback(_without_suffix(inputs)).items()}


def linearize_op(
    op: OpNode, gradients: Sequence[OpNode], inputs: Values, context: Context
) -> tuple[Values, Pullback]:
    """`run_op`, or the gradient that the op stands for, keeping what its `gradients` need."""
    of = _without_suffix({p: n for g in gradients for p, n in positions(g.inputs)})
    wrt = _without_suffix({p: n for g in gradients for p, n in positions(g.outputs)})

    def forward(values: Values) -> Values:
        return run_op(op, values, context, True)

    def backward(values: Values) -> Values:
        first_of = _without_suffix(dict(positions(op.inputs)))
        return _pull_back(linearize(forward, values, first_of, _without_suffix(of))[1], values)

    return linearize(backward if given_cotangents(op) else forward, inputs, of, wrt)


@contextlib.contextmanager
def blame(op: OpNode, inputs: Values) -> Iterator[None]:
    """Tie whatever goes wrong inside to `op`."""
    checks.blame(op)
    try:
        with jax.named_scope(op.type):
            yield
    except Cut as cut:
        if cut.op is op or cut.op is op.forward:
            raise Cut(op, cut.reason, cut.wanted) from None
        raise Cut(op, f"in its block, {cut.op.type} cannot be compiled: {cut.reason}") from None
    except NeedsKnownValues as need:
        wanted = [node for node in op.inputs.get(READS, ()) if node and node.name in need.names]
        raise Cut(op, str(need), wanted) from None
    except Irregular as irregular:
        raise Cut(op, str(irregular)) from None
    except NeedsExactRows:
        raise Cut(op, "it needs the exact number of rows of a ragged input") from None
    except NOT_KNOWN:
        overrides = overriding_inputs(definition_of(op), op)
        given = {node: inputs[position] for position, node in positions(op.inputs)}
        wanted = [node for _, nodes in overrides for node in nodes if is_traced(given[node])]
        raise Cut(op, "the shape of its result depends on values", wanted) from None
    except Exception as error:
        # What a reader or a user's function raises is theirs to catch.
        theirs = definition_of(op).effects and not isinstance(error, OpError)
        if theirs or getattr(error, "op", None) or (op.block and not isinstance(error, ValueError)):
            raise
        kind = type(error) if isinstance(error, FluidError) else OpError
        blamed = kind(describe_failure(op, inputs, error))
        blamed.op = op  # type: ignore[attr-defined]
        raise blamed from (None if isinstance(error, FluidError) else error)


def run_op(op: OpNode, inputs: Values, context: Context, differentiated: bool = False) -> Values:
    definition = definition_of(op)
    if definition.host and not (
        context.on_host or (context.sizes and context.sizes.stands_in(op.type))
    ):
        raise Cut(op, definition.host)
    arguments = [_argument(op, slot, inputs) for slot in definition.inputs]
    attributes = _attributes(op, definition, inputs, context, differentiated)
    run = call if context.on_host else context.sizes.call if context.sizes else call_keeping_known
    definition = with_shortcut(definition, differentiated) if context.shortcuts else definition
    results = run(definition, arguments, attributes)
    outputs: Values = {}
    for slot, result in zip(definition.outputs, results, strict=True):
        nodes = op.outputs.get(slot.name, [])
        if slot.name == WRITES:
            result = [result.get(node.name) for node in nodes if node]
        elif not slot.many:
            result = [result]
        elif nodes and result is not None and len(result) != len(nodes):
            raise ValueError(f"{len(result)} results for the {len(nodes)} variables of {slot.name}")
        outputs |= {(slot.name, index): value for index, value in enumerate(result or ())}
    return outputs


def require_inputs(op: OpNode, inputs: Values) -> None:
    """Raise if a value that the op needs is missing."""
    for slot in definition_of(op).inputs:
        _argument(op, slot, inputs)


def _read(op: OpNode, slot: str, index: int, inputs: Values, may_lack: bool = False) -> Any:
    node, value = op.inputs[slot][index], inputs.get((slot, index))
    if value is None and node is not None and not slot.startswith("@"):
        is_absent_result = node.producer is not None or GRAD in node.name
        # A random op's own seed, and state that grows on the host, start as nothing.
        starts_empty = definition_of(op).host or definition_of(op).traits.creates_state
        is_new_state = starts_empty and any(n.name == node.name for n in op.writes())
        if not (may_lack and (is_absent_result or is_new_state)) and not node.is_array:
            raise describe_missing(node)
    return value


def _argument(op: OpNode, slot: Slot, inputs: Values) -> Any:
    nodes = op.inputs.get(slot.name, [])
    values = [_read(op, slot.name, i, inputs, slot.optional) for i in range(len(nodes))]
    if slot.name == READS:
        return {node.name: value for node, value in zip(nodes, values, strict=True) if node}
    if slot.many:
        return values if slot.optional else [value for value in values if value is not None]
    return values[0] if values else None


def _attributes(
    op: OpNode, definition: OpDef, inputs: Values, context: Context, differentiated: bool
) -> dict[str, Any]:
    attributes = static_attributes(definition, op.attrs)
    for name, nodes in overriding_inputs(definition, op):
        given = {
            node: _read(op, *position, inputs)
            for position, node in positions(op.inputs)
            if node in nodes
        }
        if context.sizes and jax.Array in definition.attribute_types[name]:
            given = {node: context.sizes.exact(x) for node, x in given.items()}
        elif context.sizes:
            given = {node: context.sizes.as_numbers(x, len(nodes) > 1) for node, x in given.items()}
        traced = [node for node in nodes if is_traced(given[node])]
        cut = functools.partial(Cut, op, f"its {name} is only known at run time", traced)
        attributes[name] = override_value(definition, name, [given[node] for node in nodes], cut)
    wanted = definition.attributes
    if (seeds := inputs.get((SEEDS, 0))) is not None:
        attributes["rng"] = KeySource(seeds[0], (seeds[1],)).seeded(seeds[0])
    elif "rng" in wanted:
        keys, seed = context.keys.outside(op.outer_depth), own_seed(op.attrs, context.program_seed)
        attributes["rng"] = keys.at(op.index) if seed is None else keys.seeded(seed)
    if "paddle_version" in wanted:
        attributes["paddle_version"] = context.paddle_version
    if "for_xla" in wanted:
        attributes["for_xla"] = context.for_xla
    if "in_place" in wanted:
        written = {node.name for node in op.writes()}
        attributes["in_place"] = {s for (s, _), n in positions(op.inputs) if n.name in written}
    if "num_outputs" in wanted:
        attributes["num_outputs"] = len(op.outputs.get(definition.outputs[0].name, ()))
    if "sub_block" in wanted:
        attributes["sub_block"] = _sub_block(op, context, differentiated)
    return attributes


def _sub_block(op: OpNode, context: Context, differentiated: bool) -> SubBlock:
    graph = op.block
    assert graph is not None
    writes = [node.name for node in op.outputs[WRITES] if node]

    @functools.cache
    def plan(wanted: tuple[str, ...], effects: bool) -> tuple[list[OpNode], list[VarNode]]:
        targets = [_final(graph, name) for name in wanted]
        return needed_ops(graph.ops, targets, keep=lambda op: effects and has_effects(op)), targets

    def run(values: Mapping[str, Any], wanted: Sequence[str], step: Any) -> dict[str, Any]:
        ops, targets = plan(tuple(wanted), step is not None)
        env = {node: values.get(node.name) for node in (*graph.initial.values(), *targets)}
        inner = dataclasses.replace(
            context,
            keys=context.keys.outside(op.outer_depth).within(op.index, step),
            shortcuts=context.shortcuts and not differentiated,
        )
        if context.run_block is None or differentiated:
            evaluate(ops, env, dataclasses.replace(inner, run_block=None))
        else:
            context.run_block(ops, targets, env, inner)
        checks.blame(op)
        return {name: env[node] for name, node in zip(wanted, targets, strict=True)}

    def reads(wanted: Sequence[str]) -> list[str]:
        ops, targets = plan(tuple(wanted), False)
        return [node.name for node in (*free_variables(ops), *targets) if node.producer is None]

    slots = names(op.inputs) | names(op.outputs)
    arrays = [node.name for node in op.inputs[READS] if node and node.is_array]
    return SubBlock(run, reads, writes, arrays, slots, differentiated, context.on_host)


def _final(graph: Graph, name: str) -> VarNode:
    return graph.latest.setdefault(name, VarNode(name))
