"""The text of `model.py`, for a model and for a training program."""

import collections
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.partition import Segment, host_reason, partition
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.wide import hashed_feeds
from fluidjax.ir import OpNode, VarNode
from fluidjax.values import Ragged
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.calls import Caller, Uses
from fluidjax_converters.jax_source.kinds import ValueKind, ValueKinds
from fluidjax_converters.jax_source.liveness import live_ops
from fluidjax_converters.jax_source.modules import Symbol
from fluidjax_converters.jax_source.parameters import Parameters, Weight, weights_of
from fluidjax_converters.jax_source.partial.values import Tensor
from fluidjax_converters.jax_source.specializing import IMPORTS
from fluidjax_converters.jax_source.stages import Stages
from fluidjax_converters.jax_source.support import boundary, inputs, lifting
from fluidjax_converters.sources import Source

WEIGHTS = "weights.safetensors"
_VERSION = 1  # of the folder's files, and of the names that model.py offers

_MODEL = (
    '''"""A model converted from PaddlePaddle Fluid: `outputs = apply(load_params(), feed)`."""'''
)

_TRAINING = '''"""A training program converted from PaddlePaddle Fluid.

state = init()
state, outputs = step(state, batch)  # batch maps the names in INPUTS to arrays
"""'''

_IMPORT_OPS = "if __package__:\n    from . import ops\nelse:\n    import ops"


@dataclasses.dataclass(frozen=True)
class ModelText:
    """The text of `model.py`, and the names of the weights that it loads."""

    text: str
    weights: Collection[str]


def write_model(source: Source, uses: Uses) -> ModelText:
    return (_training if source.trains else _inference)(source, uses)


def _caller(source: Source, uses: Uses) -> Caller:
    feeds = source.computation.feeds
    kinds = ValueKinds(
        {node: ValueKind.ANY for name, node in feeds.items() if name in source.ragged_feeds}
    )
    return Caller(uses, kinds, source.program.paddle_version, source.program.random_seed)


def _inference(source: Source, uses: Uses) -> ModelText:
    computation, caller = source.computation, _caller(source, uses)
    weights = weights_of(computation, source.params)
    caller.forms.update(_forms(source, weights))
    segments = [dataclasses.replace(x, ops=_network_ops(x.ops, weights)) for x in source.segments]
    tree = Parameters(weights, _movable(source, weights))
    stages = Stages(
        caller,
        "network",
        segments,
        computation.fetches,
        updates={},
        params={node: weight.key for node, weight in weights.items()},
        given={node: f"feed[{text.quoted(name)}]" for name, node in computation.feeds.items()},
        tree=tree if source.optimized else None,
        is_proven=source.has_run,
    )
    used = [node for node in stages.used if node in weights]
    saved = {weights[node].name for node in used}
    calls, fetched = _results(stages, computation.fetches, uses)
    if source.box_counters:
        counters = text.mapped((n, text.literal(x)) for n, x in source.box_counters.items())
        fetched = text.called(uses(boundary.counted), [fetched, "OUTPUTS", counters, "feed"])
    seed, key_source = "seed=0", f"{uses(KeySource)}.of(seed)" if stages.draws else ""
    if op := computation.random_op:
        seed = "seed=None"
        key_source = f"{uses(boundary.keys_of)}(seed, {text.quoted(op.type)}, params, feed)"
    is_narrow = all(getattr(source.params[name], "itemsize", 8) < 8 for name in saved)
    place = f"{uses(Symbol('jax'))}.device_put" if is_narrow else uses(boundary.on_device)
    load_params = [
        '"""The weights as `apply` takes them."""',
        f"return {place}(prepare(load_weights()))",
    ]
    apply = [
        '"""The values of OUTPUTS, in a list."""',
        f"feed = {uses(inputs.checked)}(feed, INPUTS)",
        *[f"keys = {key_source}"] * stages.draws,
        *calls,
        f"return {fetched}",
    ]
    prepare = [
        '"""The params, from Fluid\'s weights. Fine-tune through this function too."""',
        *tree.prepare(used),
    ]
    functions = [
        text.defined("load_params", [], load_params),
        text.defined("apply", ["params", "feed", *[seed] * stages.draws], apply),
        *stages.functions,
        text.defined("prepare", ["weights"], prepare),
    ]
    return ModelText(_module(_MODEL, source, uses, functions), saved)


def _network_ops(ops: Sequence[OpNode], weights: Mapping[VarNode, Weight]) -> list[OpNode]:
    """All but those that rearrange a weight, which `prepare` does once."""
    return [op for op in ops if weights.keys().isdisjoint(op.writes())]


def _results(stages: Stages, fetches: Sequence[VarNode], uses: Uses) -> tuple[list[str], str]:
    """The lines of `apply` that call the stages, and the list that it returns."""
    results, calls = list(map(stages.spell, fetches)), stages.calls
    targets, _, last = calls[-1].partition(" = ") if calls else ("", "", "")
    if targets == ", ".join(results):
        results, calls = ["*" * (len(results) > 1) + last], calls[:-1]
    is_ready = stages.is_dense and "None" not in results
    return calls, text.listed(results) if is_ready else text.called(uses(boundary.fetched), results)


def _forms(source: Source, weights: Mapping[VarNode, Weight]) -> Iterator[tuple[VarNode, Tensor]]:
    """What is sure of the weights, and of any feed that `apply` accepts."""
    for node, weight in weights.items():
        if isinstance(array := source.params[weight.name], np.ndarray):
            yield node, Tensor.of([array.shape[x] for x in weight.axes] or array.shape, array.dtype)
    for name, node in source.computation.feeds.items():
        expected = source.expected[name]
        if expected.strict and expected.shape and name not in source.ragged_feeds:
            yield node, Tensor.of(expected.required_shape, expected.dtype)


def _movable(source: Source, weights: Mapping[VarNode, Weight]) -> set[VarNode]:
    """The weights that may go into a block's params. One of 64 bits is checked by its name."""
    computation = source.computation
    ops, _ = live_ops(_network_ops(computation.ops, weights), computation.fetches)
    read = [node for op in ops for node in op.reads()]
    read += [*computation.fetches, *(n for x in source.segments for n in x.pinned)] * 2
    readers = collections.Counter(weights[node] for node in read if node in weights)
    return {
        node
        for node, weight in weights.items()
        if readers[weight] == 1 and getattr(source.params[weight.name], "itemsize", 8) < 8
    }


def _training(source: Source, uses: Uses) -> ModelText:
    computation, caller = source.computation, _caller(source, uses)
    keys = {node: name for name, node in computation.state.items() if name in source.params}
    given = {node: f"batch[{text.quoted(name)}]" for name, node in computation.feeds.items()}
    updates = {name: node for name, node in computation.updates.items() if name in source.params}
    segments, fetches = _segments(computation), computation.fetches
    stages = Stages(caller, "train", segments, fetches, updates, keys, given, "state.variables")
    written = {node for op in computation.ops for node in op.writes()}
    changes = "updates" if written.intersection(updates.values()) else "{}"
    fetched = text.called(uses(boundary.fetched), map(stages.spell, fetches))
    step = [
        '"""The next state, and the values of OUTPUTS in a list."""',
        f"batch = {uses(inputs.checked)}(batch, INPUTS)",
        *([f"keys = {uses(KeySource)}.of(state.seed, state.step)"] if stages.draws else ()),
        *stages.calls,
        f"return {uses(boundary.next_state)}(state, {changes}), {fetched}",
    ]
    init, startup, drawn = _init(source, uses)
    functions = [
        text.defined("init", [f"seed={source.program.random_seed}"], init),
        text.defined("step", ["state", "batch"], step),
        *stages.functions,
        *startup,
    ]
    return ModelText(_module(_TRAINING, source, uses, functions), source.params.keys() - drawn)


def _init(source: Source, uses: Uses) -> tuple[list[str], list[list[str]], set[str]]:
    """The body of `init`, the functions that it calls, and the variables that those compute."""
    lines = ['"""The first state: the variables, the seed of the random ops, and the step."""']
    first_state = uses(boundary.first_state)
    if source.startup is None or not source.initialised:
        return [*lines, f"return {first_state}(load_weights(), seed)"], [], set()
    startup = source.startup_computation()
    caller = Caller(uses, ValueKinds(), source.startup.paddle_version, source.startup.random_seed)
    updates = {name: node for name, node in startup.updates.items() if name in source.initialised}
    saved = {node: name for name, node in startup.state.items() if name in source.params}
    stages = Stages(caller, "startup", _segments(startup), (), updates, saved, {}, "weights")
    lines += [f"keys = {uses(KeySource)}.of(seed)"] if stages.draws else []
    lines += ["weights = load_weights()", *stages.calls]
    return [*lines, f"return {first_state}(weights | updates, seed)"], stages.functions, {*updates}


def _segments(computation: Computation) -> list[Segment]:
    on_host = {op: reason for op in computation.ops if (reason := host_reason(op))}
    return partition(computation.ops, computation.targets, on_host, {})


def _module(docstring: str, source: Source, uses: Uses, functions: Sequence[Sequence[str]]) -> str:
    load_weights = [
        '"""The saved variables, by Fluid\'s names and in its layouts."""',
        f'return {uses(boundary.read_weights)}(Path(__file__).with_name("{WEIGHTS}"))',
    ]
    declared = text.mapped((name, _input(source, uses, name)) for name in source.computation.feeds)
    aliases = [f"Ragged = {uses(Ragged)}"] if source.ragged_feeds else []
    if uses.registered:
        aliases.append(f"lifted = {uses(Symbol(lifting.__name__, 'lifted'))}")
    sections = [
        [docstring],
        ["from pathlib import Path", *(text.imported(*x, IMPORTS[x]) for x in uses.imports)],
        [_IMPORT_OPS],
        aliases,
        [
            f"FORMAT_VERSION = {_VERSION}",
            f"INPUTS = {declared}",
            f"OUTPUTS = {text.listed(map(text.quoted, source.fetch_names))}",
        ],
        text.defined("load_weights", [], load_weights),
        *functions,
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _input(source: Source, uses: Uses, name: str) -> str:
    expected, computation = source.expected[name], source.computation
    arguments = [text.quoted(str(expected.dtype))]
    if expected.strict and expected.shape:
        arguments.append(text.literal([None if n < 0 else n for n in expected.required_shape]))
    arguments += ["hashed=True"] * (
        name in hashed_feeds(computation.graph.walk(), computation.feeds)
    )
    is_exact = np.dtype(expected.dtype).kind in "iu" or np.dtype(expected.dtype).itemsize >= 8
    kind = inputs.ExactInput if is_exact else inputs.Input
    return text.called(uses(inputs.RaggedInput if name in source.ragged_feeds else kind), arguments)
