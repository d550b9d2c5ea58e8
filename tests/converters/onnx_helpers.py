import numpy as np
import onnx

from fluidjax import Ragged
from fluidjax_converters import convert
from fluidjax_converters.checking import plain
from fluidjax_converters.probe import run_onnx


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
