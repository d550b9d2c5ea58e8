"""An intact file that we cannot run is named, and never called damaged."""

import struct

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.errors import FormatError, UnsupportedError
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax_converters import convert
from tests.converters.helpers import model
from tests.formats.support import tar_of

V2_PARAMETER = struct.pack("<IIQ", 0, 4, 6) + bytes(24)
LITE_FEED = {"type": "feed", "attrs": [{"name": "__@kernel_type_attr@__", "type": 2, "s": "feed"}]}
LITE_PROTOBUF = ProgramDesc(blocks=[{"idx": 0, "parent_idx": -1, "ops": [LITE_FEED]}])
FILES = {
    "Paddle-Lite": b"\x02\0v2.12\0\0\0\x60\xe6\x1a\xbb\xfd\x7f\0\0\xa0\x22" + bytes(100),
    "Lite's own kernels": struct.pack("<QiiQ", 1, 0, -1, 120) + bytes(100),
    "paddle_lite_opt": LITE_PROTOBUF.SerializeToString(),
    r"Paddle 0\.11": b"\n\x1a\x08\0\x10" + b"\xff" * 9 + b"\x01\x1a\x0b\n\x05fetch\x10\x04\x18\x01",
    "TensorRT engine": b"ftrt" + bytes(4) + b"\xe8" + bytes(100),
    "ONNX": b"\x08\x07\x12\x0cPaddlePaddle\x3a\x00",
    r"paddle\.v2": V2_PARAMETER,
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("given", ["file", "folder", "archive", "weights"])
def test_another_engines_file_is_named(tmp_path, name, given):
    (tmp_path / "folder").mkdir()
    for path in "file", "folder/net.bin":
        (tmp_path / path).write_bytes(FILES[name])
    (tmp_path / "archive").write_bytes(tar_of({"a/net.bin": FILES[name], "a/notes": b"?"}, "w:gz"))
    with pytest.raises(FormatError, match=name) as error:
        if given == "weights":
            convert(tmp_path / "archive", "npz", tmp_path / "weights.npz")
        else:
            fluidjax.load(tmp_path / given)
    assert "damaged" not in str(error.value)


def test_an_engine_inside_a_program_is_named():
    program, _ = model(("tensorrt_engine", "Xs=x", "Ys=y"), x=np.ones((1, 2), "f"))
    with pytest.raises(UnsupportedError, match=r"tensorrt_engine .*compiled by .*TensorRT"):
        fluidjax.Model(program, {})


def test_a_file_of_no_known_kind_is_not_called_damaged(tmp_path):
    (tmp_path / "net.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    with pytest.raises(FormatError, match=r"net\.h5 does not begin or parse as a Paddle program"):
        fluidjax.load(tmp_path / "net.h5")


def test_a_checkpoint_in_another_layout_is_pointed_to(tmp_path, fresh):
    fluid.layers.fc(fluid.data("x", [None, 3]), 2)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_persistables(executor, tmp_path / "combined", filename="everything")
    fluid.save(fresh, str(tmp_path / "pickled/state"))
    with pytest.raises(FormatError, match="Give filename='everything'"):
        fluid.io.load_persistables(executor, tmp_path / "combined")
    with pytest.raises(FormatError, match=r"state\.pdparams .*fluid\.load"):
        fluid.io.load_persistables(executor, tmp_path / "pickled")
