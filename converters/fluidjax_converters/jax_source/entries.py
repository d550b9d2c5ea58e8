"""The text of `model.py`, for a model and for a training program."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.partition import Segment, host_reason, partition
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.wide import hashed_feeds
from fluidjax.ir import VarNode
from fluidjax.ir.passes.prune import needed_ops
from fluidjax.values import Ragged
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.bodies import Body
from fluidjax_converters.jax_source.calls import Caller, Uses
from fluidjax_converters.jax_source.kinds import ValueKind, ValueKinds
from fluidjax_converters.jax_source.liveness import live_ops
from fluidjax_converters.jax_source.modules import Symbol
from fluidjax_converters.jax_source.stages import Stages
from fluidjax_converters.jax_source.support import boundary, lifting
from fluidjax_converters.sources import Source

WEIGHTS = "weights.safetensors"
_VERSION = 1  # of the folder's files, and of the names that model.py offers

_MODEL = '''"""A model converted from PaddlePaddle Fluid.

params = load_params()
outputs = apply(params, feed)  # feed maps the names in INPUTS to arrays
"""'''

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
    computation, caller, segments = source.computation, _caller(source, uses), source.segments
    in_segments = {op for segment in segments for op in segment.ops}
    wanted = [*(node for segment in segments for node in segment.inputs), *computation.fetches]
    keys = {node: name for name, node in computation.state.items() if name in source.params}
    weights = dict(keys)
    for node in wanted:
        if node.producer and node.producer not in in_segments and node not in keys:
            keys[node] = text.unused(node.name, set(keys.values()))
    caller.kinds.infer(needed_ops(computation.ops, keys.keys() - weights.keys()))
    caller.kinds.update(
        {node: ValueKind.ARRAY for node in keys if caller.kinds[node] is ValueKind.KNOWN}
    )
    given = {node: f"feed[{text.quoted(name)}]" for name, node in computation.feeds.items()}
    stages = Stages(caller, "network", segments, computation.fetches, {}, keys, given)
    used = {node: keys[node] for node in stages.used if node in keys}
    prepare, read = _prepare(computation, caller, used, weights)
    fetched = text.called(uses(boundary.fetched), map(stages.spell, computation.fetches))
    if source.box_counters:
        counters = text.mapped((n, text.literal(x)) for n, x in source.box_counters.items())
        fetched = text.called(uses(boundary.counted), [fetched, "OUTPUTS", counters, "feed"])
    seed, key_source = ", seed=0", f"{uses(KeySource)}.of(seed)" if stages.draws else ""
    if op := computation.random_op:
        seed = ", seed=None"
        key_source = f"{uses(boundary.keys_of)}(seed, {text.quoted(op.type)}, params, feed)"
    functions = [
        [
            "def load_params():",
            '    """The weights as `apply` takes them."""',
            "    with jax.enable_x64(True):",
            "        params = prepare(load_weights())",
            f"    return {uses(boundary.on_device)}(params)",
        ],
        [
            f"def apply(params, feed{seed * stages.draws}):",
            '    """The values of OUTPUTS, in a list."""',
            f"    feed = {uses(boundary.checked)}(feed, INPUTS)",
            *([f"    keys = {key_source}"] if stages.draws else ()),
            *stages.calls,
            *text.wrapped(text.returned([fetched]), 1),
        ],
        *stages.functions,
        prepare,
    ]
    return ModelText(_module(_MODEL, source, uses, ["import jax"], functions), read)


def _prepare(
    computation: Computation,
    caller: Caller,
    params: Mapping[VarNode, str],
    weights: Mapping[VarNode, str],
) -> tuple[list[str], list[str]]:
    """The function that does the work on weights alone, and the weights that it reads."""
    ops, free = live_ops(computation.ops, params, effects=False)
    kinds = ValueKinds(dict.fromkeys(free, ValueKind.KNOWN))
    kinds.infer(ops)
    given = {node: f"weights[{text.quoted(weights[node])}]" for node in free}
    body = Body(dataclasses.replace(caller, kinds=kinds, keeps_known=False), ops, params, given)
    result = text.mapped((key, body.spell(node)) for node, key in params.items())
    lines = [
        "def prepare(weights):",
        '    """The params, from Fluid\'s weights. Fine-tune through this function too."""',
        *body.lines,
        *text.wrapped(text.returned([result if ops else "dict(weights)"]), 1),
    ]
    return lines, [weights[node] for node in free]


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
    result = text.returned([f"{uses(boundary.next_state)}(state, {changes})", fetched])
    step = [
        "def step(state, batch):",
        '    """The next state, and the values of OUTPUTS in a list."""',
        f"    batch = {uses(boundary.checked)}(batch, INPUTS)",
        *([f"    keys = {uses(KeySource)}.of(state.seed, state.step)"] * stages.draws),
        *stages.calls,
        *text.wrapped(result, 1),
    ]
    init, startup, drawn = _init(source, uses)
    functions = [init, step, *stages.functions, *startup]
    return ModelText(_module(_TRAINING, source, uses, [], functions), source.params.keys() - drawn)


def _init(source: Source, uses: Uses) -> tuple[list[str], list[list[str]], set[str]]:
    """`init`, the functions that it calls, and the variables that those compute."""
    lines = [
        f"def init(seed={source.program.random_seed}):",
        '    """The first state: the variables, the seed of the random ops, and the step."""',
    ]
    first_state = uses(boundary.first_state)
    if source.startup is None or not source.initialised:
        return [*lines, f"    return {first_state}(load_weights(), seed)"], [], set()
    startup = source.startup_computation()
    caller = Caller(uses, ValueKinds(), source.startup.paddle_version, source.startup.random_seed)
    updates = {name: node for name, node in startup.updates.items() if name in source.initialised}
    saved = {node: name for name, node in startup.state.items() if name in source.params}
    stages = Stages(caller, "startup", _segments(startup), (), updates, saved, {}, "weights")
    lines += [f"    keys = {uses(KeySource)}.of(seed)"] * stages.draws
    lines += ["    weights = load_weights()", *stages.calls]
    return (
        [*lines, f"    return {first_state}(weights | updates, seed)"],
        stages.functions,
        {*updates},
    )


def _segments(computation: Computation) -> list[Segment]:
    on_host = {op: reason for op in computation.ops if (reason := host_reason(op))}
    return partition(computation.ops, computation.targets, on_host, {})


def _module(
    docstring: str,
    source: Source,
    uses: Uses,
    imports: Sequence[str],
    functions: Sequence[Sequence[str]],
) -> str:
    load_weights = [
        "def load_weights():",
        '    """The saved variables, by Fluid\'s names and in its layouts."""',
        f'    return {uses(boundary.read_weights)}(Path(__file__).with_name("{WEIGHTS}"))',
    ]
    inputs = text.mapped((name, _input(source, uses, name)) for name in source.computation.feeds)
    aliases = [f"Ragged = {uses(Ragged)}"] if source.ragged_feeds else []
    if uses.registered:
        aliases.append(f"lifted = {uses(Symbol(lifting.__name__, 'lifted'))}")
    header = [
        [docstring],
        ["from pathlib import Path"],
        [*imports, *["import jax.numpy as jnp"] * uses.jnp],
        [_IMPORT_OPS],
        aliases,
        [
            f"FORMAT_VERSION = {_VERSION}",
            *text.wrapped(text.prefixed("INPUTS = ", inputs), 0),
            *text.wrapped(
                text.prefixed("OUTPUTS = ", text.listed(map(text.quoted, source.fetch_names))), 0
            ),
        ],
    ]
    top = "\n\n".join("\n".join(lines) for lines in header if lines)
    return "\n\n\n".join([top, *("\n".join(f).rstrip() for f in (load_weights, *functions))]) + "\n"


def _input(source: Source, uses: Uses, name: str) -> text.Code:
    expected = source.expected[name]
    arguments: list[text.Code] = [text.quoted(str(expected.dtype))]
    if expected.strict and expected.shape:
        arguments.append(
            text.literal([None if size < 0 else size for size in expected.required_shape])
        )
    arguments += ["ragged=True"] * (name in source.ragged_feeds)
    hashed = hashed_feeds(source.computation.graph.walk(), source.computation.feeds)
    arguments += ["hashed=True"] * (name in hashed)
    return text.called(uses(boundary.Input), arguments)
