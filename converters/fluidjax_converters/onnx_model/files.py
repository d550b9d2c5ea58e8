"""Writing an ONNX model, with its weights beside it if they do not fit inside."""

import importlib.metadata
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fluidjax_converters.onnx_model.graph import OPSET, element_type

# A protobuf holds less than 2 GiB.
LARGEST_FILE = 2**31 - 2**20
# Engines infer shapes from small constants, and map large ones into memory by the page.
_SMALLEST_EXTERNAL, _ALIGNMENT = 1024, 1 << 16


def write(
    graph: onnx.GraphProto, constants: Mapping[str, np.ndarray], path: Path, data: Path
) -> None:
    """Write the model to `path`. If it is too large, its weights go to `data`, in that folder."""
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="fluidjax",
        producer_version=importlib.metadata.version("fluidjax"),
    )
    # The rest is for each tensor's name and shape.
    size = model.ByteSize() + sum(x.nbytes + len(name) + 64 for name, x in constants.items())
    for name, x in constants.items():
        if size > LARGEST_FILE and x.nbytes >= _SMALLEST_EXTERNAL:
            model.graph.initializer.append(_external(name, x, data))
        else:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(x, name))
    path.write_bytes(model.SerializeToString())


def _external(name: str, x: np.ndarray, data: Path) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=element_type(x.dtype), dims=x.shape)
    with data.open("ab") as file:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        place = {"location": data.name, "offset": file.tell(), "length": x.nbytes}
        file.write(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
