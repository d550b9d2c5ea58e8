"""One trace of a whole model, for one signature, as an ONNX graph."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import Array
from onnx import helper

import fluidjax_converters.onnx_model.ops
import fluidjax_converters.onnx_model.rules  # noqa: F401
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment, definition_of, draws, evaluate
from fluidjax.bridge.known import SMALL
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FluidError
from fluidjax.ir import OpNode, VarNode
from fluidjax.ops import checks
from fluidjax.values import Ragged
from fluidjax_converters.onnx_model import interface
from fluidjax_converters.onnx_model.broadcasting import Broadcasts
from fluidjax_converters.onnx_model.graph import Graph, Tensor, is_static, type_of, value_info
from fluidjax_converters.onnx_model.interface import offsets_name
from fluidjax_converters.onnx_model.lowering import lower
from fluidjax_converters.onnx_model.ops.shapes import Squeezed
from fluidjax_converters.onnx_model.ops.table import STAND_INS
from fluidjax_converters.onnx_model.staging import emitted, new_size, new_sizes_in, spec
from fluidjax_converters.onnx_model.tracing import OnnxSizes
from fluidjax_converters.signatures import Signature
from fluidjax_converters.sources import Source


@dataclasses.dataclass(frozen=True)
class Translation:
    """A graph that is whole unless there are `obstacles`: the types of ops, with the reasons.

    Attributes:
        squeezed: The outputs that lose those of their declared axes that turn out to be 1.
    """

    signature: Signature
    graph: onnx.GraphProto
    constants: Mapping[str, np.ndarray]
    obstacles: Sequence[tuple[str, str]] = ()
    squeezed: Sequence[str] = ()


def evident_obstacles(op: OpNode) -> Iterator[tuple[str, str]]:
    """What keeps an op, or those in its block, out of ONNX whatever the shapes."""
    definition = definition_of(op)
    if op.block:
        yield from (each for inner in op.block.ops for each in evident_obstacles(inner))
    elif definition.host and op.type not in STAND_INS:
        yield op.type, f"it runs on the host, since {definition.host}"
    elif definition.traits.calls_back:
        yield op.type, "it calls back into Python"
    elif draws(op) and op.attrs.get("dropout_prob") != 0:
        yield op.type, "it draws random numbers, which no ONNX engine would reproduce"


def translate(
    source: Source, signature: Signature, broadcasts: Broadcasts, survey: bool = False
) -> Translation:
    """The model for one signature. A `survey` goes on past ops that fail, to list them all."""
    scope, computation = jax.export.SymbolicScope(signature.constraints), source.computation
    inputs = interface.inputs_of(source, signature)
    tensors = [x.tensor(scope) for x in inputs]
    params = {name: source.params.get(name) for name in computation.state}
    weights = {name: np.asarray(x) for name, x in params.items() if _is_weight(x)}
    graph = Graph(taken=[*(x.name for x in inputs), *source.fetch_names])
    names: list[str] = []
    squeezed: list[str] = []
    obstacles: list[tuple[str, str]] = []

    def model(given: list[Array], traced: list[Array]) -> list[Array]:
        feed: dict[str, Any] = {x.name: array for x, array in zip(inputs, given, strict=True)}
        for name, counts in signature.sequences.items():
            if offsets := [feed[offsets_name(name, level)] for level in range(len(counts))]:
                feed[name] = interface.ragged(name, feed[name], offsets)
        state = params | dict(zip(weights, traced, strict=True))
        env = {node: state[name] for name, node in computation.state.items()}
        env |= {node: feed[name] for name, node in computation.feeds.items()}
        sizes = OnnxSizes({op.type for op in source.walk()}, broadcasts)
        context = computation.context(KeySource.of(0), sizes=sizes)
        if survey:
            obstacles.extend(_survey(computation.ops, env, context))
        else:
            evaluate(computation.ops, env, context)
        fetches = list(zip(source.fetch_names, computation.fetch(env), strict=True))
        squeezed.extend(name for name, value in fetches if isinstance(value, Squeezed))
        # One name cannot stand for both an input and an output.
        results = [
            (f"{name}@fetched" if name in feed else name, interface.result(name, value))
            for name, value in fetches
        ]
        outputs = [(name, arrays[0]) for name, arrays in results]
        for name, (_, *levels) in results:
            outputs += [(offsets_name(name, level), x) for level, x in enumerate(levels)]
        names.extend(name for name, _ in outputs)
        return [x for _, x in outputs]

    with jax.enable_x64(True), new_sizes_in(scope), checks.collect():
        arguments = [[spec(x.shape, x.dtype) for x in xs] for xs in (tensors, weights.values())]
        jaxpr = jax.make_jaxpr(model)(*arguments)
        interface.read_sizes(graph, inputs)
        outputs = lower(graph, jaxpr, [*tensors, *map(graph.constant, weights.values(), weights)])
    obstacles += [(type_of(origin), reason) for origin, reason in graph.obstacles.items()]
    if obstacles:
        return Translation(signature, onnx.GraphProto(), {}, obstacles)

    graph.origin = "fetch"
    interface.guard_sizes(graph, inputs, signature.constraints, graph.needed_for(outputs)[1])
    outputs = graph.results(outputs, names)
    nodes, live = graph.needed_for(outputs)
    declared = [
        value_info(tensor, [int(dim) if dim.isdigit() else dim for dim in x.dims])
        for tensor, x in zip(tensors, inputs, strict=True)
    ]
    symbols = {dim for x in inputs for dim in x.dims}
    returned = [value_info(y, _dims(y, symbols)) for y in outputs]
    constants = {name: x for name, x in graph.constants.items() if name in live}
    proto = helper.make_graph(nodes, "model", declared, returned)
    return Translation(signature, proto, constants, squeezed=squeezed)


def _is_weight(x: Any) -> bool:
    """Whether it is traced. Scalars and a few integers may decide shapes, and so stay known."""
    is_array = isinstance(x, np.ndarray | Array)
    return is_array and x.size > (SMALL if x.dtype.kind in "biu" else 1)


def _dims(y: Tensor, symbols: set[str]) -> list[int | str]:
    """An open size has the name that it has in an input, or else one of its own."""
    names = [str(n) if str(n) in symbols else f"{y.name}:{axis}" for axis, n in enumerate(y.shape)]
    return [int(n) if is_static([n]) else name for n, name in zip(y.shape, names, strict=True)]


def _survey(ops: Sequence[OpNode], env: Environment, context: Context) -> list[tuple[str, str]]:
    """Evaluate what can be. Any other op's results are made up, as they are declared."""
    obstacles, guessed = [], set[VarNode]()
    for op in ops:
        follows_guess = not guessed.isdisjoint(op.reads())
        if not (found := list(evident_obstacles(op))):
            try:
                evaluate([op], env, context)
            except FluidError as error:
                found = [(op.type, _reason_of(error))]
        if found or follows_guess:
            guessed.update(op.writes())
        if found:
            obstacles += list(evident_obstacles(op)) or found * (not follows_guess)
            read = jax.tree.leaves([env.get(node) for node in op.reads()])
            emitted(lambda *_: [], [], *read)
            env.update({node: _as_declared(node) for node in op.writes()})
    return obstacles


def _as_declared(node: VarNode) -> Any:
    if not node.variable or node.variable.numpy_dtype is None or node.is_array:
        return None
    shape = [size if size >= 0 else new_size() for size in node.variable.shape]
    (x,) = emitted(lambda _: [Tensor("")], [spec(shape, node.variable.numpy_dtype)])
    levels = node.variable.lod_level if shape else 0
    return Ragged(x, (jnp.zeros(2, np.int32),) * levels, (1,) * levels) if levels else x


def _reason_of(error: Exception) -> str:
    if isinstance(error, Cut):
        return error.reason
    if isinstance(error.__cause__, jax.errors.InconclusiveDimensionOperation):
        return "it has to know a size that is open, or that depends on values"
    return str(error.__cause__ or error).partition("\n")[0]
