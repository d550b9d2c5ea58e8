"""An op that is cut down to one model's use of it still gives what Paddle recorded."""

import collections
import inspect
import re
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax.ir import Program
from fluidjax.numpy_tier.eager import eagerly, to_numpy
from fluidjax_converters import jax_source, sources
from fluidjax_converters.jax_source import idioms
from tests.ops.test_recorded import RECORDINGS

# Beside the ops that have an idiom, some whose source has branches, loops and local functions.
BRANCHING = "batch_norm box_coder conv2d layer_norm nearest_interp pool2d prior_box softmax"


def chosen_recordings(most=2):
    found = collections.defaultdict(list)
    for name, recording in RECORDINGS.items():
        (feed, expected), *_ = recording.steps
        values = [*feed.values(), *expected.values()]
        is_dense = all(getattr(x, "lod", True) == [] for x in values)
        forward = [op for op in recording.ops if not op.endswith("_grad")]
        is_odd = recording.state or recording.random or re.search("second|as_tensors", name)
        if len(forward) == 1 and is_dense and not is_odd:
            found[forward[0]].append(name)
    for op in [*idioms.RULES, *BRANCHING.split()]:
        yield from found[op][:: -(-len(found[op]) // most) or 1]


def run_as_source(source, feed, monkeypatch):
    """In NumPy, which spares a compilation for each case."""
    model, library = jax_source.write(source)
    monkeypatch.setitem(sys.modules, "ops", ops := types.ModuleType("ops"))
    exec(library.source(""), vars(ops))
    exec(model.text, names := {"__package__": ""})
    if network := inspect.unwrap(names.get("network")):
        names["network"] = lambda *arguments: network(*jax.tree.map(jnp.asarray, arguments))
    with jax.enable_x64(True), eagerly():
        seed = [0] if source.computation.random_op else []
        return to_numpy(names["apply"]({}, feed, *seed))


@pytest.mark.parametrize("name", list(chosen_recordings()))
def test_matches_paddle(name, monkeypatch):
    recording = RECORDINGS[name]
    (feed, expected), *_ = recording.steps
    program = Program.parse_from_string(recording.program)
    feed = {name: x.array for name, x in feed.items() if "@GRAD" not in name}
    expected = {name: x.array for name, x in expected.items() if "@GRAD" not in name}
    for variable, x in feed.items():
        shape = (-1, *x.shape[1:])[: x.ndim]
        program.global_block().vars[variable].describe(shape=shape)
    monkeypatch.setattr(sources, "is_training", lambda program: False)  # Only forward ops are kept.
    source = sources.Source(program, {}, list(feed), list(expected), target="source")
    feed = {name: feed[name] for name in source.computation.feeds}
    results = run_as_source(source, feed, monkeypatch)
    for got, want in zip(results, expected.values(), strict=True):
        np.testing.assert_allclose(got, want, recording.rtol, recording.atol, strict=True)
