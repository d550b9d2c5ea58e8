import numpy as np
import onnx

from fluidjax import Ragged
from fluidjax.ir import Program
from fluidjax.ir.passes.prune import prune_program
from fluidjax_converters import convert
from fluidjax_converters.checking import plain
from fluidjax_converters.probe import run_onnx
from tests.converters.helpers import assert_same


class Exported:
    def __init__(self, source, folder, **options):
        self.path = folder / "model.onnx"
        self.conversion = convert(source, "onnx", self.path, **{"check": False, **options})
        self.graph = onnx.load(self.path, load_external_data=False).graph
        self.operators = [node.op_type for node in self.graph.node]

    def run(self, *feeds):
        """For each feed, the fetches: arrays, or `Ragged` where there are offsets."""
        return [
            [Ragged(x, tuple(map(np.array, lod)), ()) if lod else x for [(x, lod)] in answer]
            for answer in run_onnx(self.path, list(map(plain, feeds)))
        ]


def replay_forward(recording, folder):
    """Convert the forward ops of a recording, with open first sizes, and compare with Paddle."""

    def value(x):
        return Ragged(x.array, tuple(map(np.array, x.lod)), (0,) * len(x.lod)) if x.lod else x.array

    feed, expected = recording.steps[0]
    program = Program.parse_from_string(recording.program)
    fetches = [name for name in expected if "@GRAD" not in name and name not in recording.random]
    program = prune_program(program, [name for name in feed if "@GRAD" not in name], fetches)
    feed = {name: value(feed[name]) for name in program.feed_names}
    for name in feed:
        variable = program.global_block().vars[name]
        if variable.shape[:1] > (1,):
            variable.describe(shape=(-1, *variable.shape[1:]))
    weights = {n: x.array for n, x in recording.state.items() if program.global_block().find_var(n)}
    exported = Exported(program, folder, inputs=feed, weights=weights or None)
    (results,) = exported.run(feed)
    for got, name in zip(results, fetches, strict=True):
        want = expected[name]
        rows, lod = (got.values, [list(x) for x in got.offsets]) if want.lod else (got, [])
        assert (rows.dtype, lod) == (want.array.dtype, want.lod)
        exact = rows.dtype.kind != "f"
        tolerance = {"rtol": 0 if exact else recording.rtol, "atol": 0 if exact else recording.atol}
        assert_same([rows], [want.array], tolerance)
    return exported
