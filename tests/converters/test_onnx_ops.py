"""Ops that have a form of their own for ONNX, or for open sizes, against Paddle's recordings."""

import functools

import numpy as np
import pytest

from fluidjax import Ragged
from fluidjax.ir import Program
from fluidjax.ir.passes.prune import prune_program
from tests.converters.helpers import assert_same
from tests.converters.onnx_helpers import Exported
from tests.recorder import fixture

CASES = """
control_flow-1.8.5 if_else-merge_lod_tensor-2
ctr-1.8.5 hash-0
detection-1.8.5 suppression-multiclass_nms-0 suppression-matrix_nms-10
detection-1.8.5 suppression-retinanet_detection_output-13
elementwise-2.6.2 closeness-equal_all-1
graphs-2.6.2 nodes-graph_send_recv-2 edges-graph_send_ue_recv-0
images-1.8.5 grids-affine_grid-0
indexing-2.6.2 reading-take_along_axis-10
reductions-2.6.2 segment_pool-0
regions-1.8.5 deformable_conv-0
sequence-1.8.5 padding-sequence_pad-0 padding-sequence_mask-4
shapes-1.8.5 progressions-linspace-2 rearranging-reshape-4
shapes-2.6.2 repeating-expand_v2-4
tagging-2.6.2 viterbi_decode-0 viterbi_decode-3
"""


@functools.cache
def recordings(family):
    return {each.name: each for each in fixture.load(fixture.FOLDER / f"{family}.npz")}


def value(x):
    return Ragged.from_offsets(x.array, x.lod) if x.lod else x.array


@pytest.mark.parametrize(
    ("family", "name"),
    [(line.split()[0], name) for line in CASES.splitlines() for name in line.split()[1:]],
)
def test_matches_paddle(tmp_path, family, name):
    recording = recordings(family)[name]
    feed, expected = recording.steps[0]
    feeds, fetches = ([name for name in names if "@GRAD" not in name] for names in (feed, expected))
    program = prune_program(Program.parse_from_string(recording.program), feeds, fetches)
    feed = {name: feed[name] for name in program.feed_names}
    rows = next(iter(feed.values())).array.shape[:1]
    for name, x in feed.items():
        if x.lod or (x.array.shape[:1] == rows and x.array.size > 1 and name != "Filter"):
            program.global_block().vars[name].describe(shape=(-1, *x.array.shape[1:]))
    feed = {name: value(x) for name, x in feed.items()}
    exported = Exported(program, tmp_path, inputs=feed)
    sizes = [dim for x in exported.graph.input for dim in x.type.tensor_type.shape.dim]
    assert any(dim.dim_param for dim in sizes) or np.prod(rows) == 1
    tolerance = {"rtol": recording.rtol, "atol": recording.atol}
    for got, name in zip(exported.run(feed)[0], fetches, strict=True):
        want = expected[name]
        assert getattr(got, "values", got).dtype == want.array.dtype
        is_exact = want.array.dtype.kind != "f"
        assert_same([got], [value(want)], {"rtol": 0} if is_exact else tolerance)
