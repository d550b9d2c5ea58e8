import importlib
import os
import pathlib
import subprocess
import sys

import pytest

from fluidjax.cli.exec import exec_script
from fluidjax.fluid.toplevel import period
from fluidjax.runtime import places

OLD_SCRIPT = """\
# -*- coding: gbk -*-
import collections, os, pickle, sys
import numpy as np, six, paddle.fluid as fluid
import neighbour

assert __name__ == "__main__" and pickle.loads(pickle.dumps(neighbour.Point(1))) == (1,)
assert isinstance([], collections.Sequence) and np.zeros(1, np.int).dtype == int
assert fluid.is_compiled_with_cuda() and fluid.core.get_cuda_device_count() == 1
print(sys.argv, len("中文"))
total = fluid.layers.reduce_sum(fluid.layers.ones([3], "float32"))
(value,) = fluid.Executor(fluid.CUDAPlace(0)).run(fetch_list=[total])
print("%.1f %d" % (value, value * 2), repr(value), type(value.mean()).__name__)
assert fluid.cpu_places(min(os.cpu_count(), 2))  # although JAX has started
assert "%.1f" % np.exp([0.0]) == "1.0" and not np.array([]) and str([np.int8(1)]) == "[1]"
assert np.fromstring(np.uint8([97, 98]).tostring(), "uint8").tolist() == [97, 98]
assert np.fromstring("1 2", sep=" ").tolist() == [1, 2] and np.array([[1], [2, 3]]).shape == (2,)
assert np.in1d([[1], [2]], [2]).tolist() == [False, True] and np.asfarray([1]).dtype == float
assert np.copy([[1], []]).dtype == object and np.array([1], copy=False) == 1
from PIL import Image
assert Image.ANTIALIAS == 1
from PIL import ImageDraw, ImageFont
font, pen = ImageFont.load_default(), ImageDraw.Draw(picture := Image.new("L", (60, 30)))
pen.text((0, 0), "Hg", (np.float32(255),), font)
assert pen.textsize("Hg", font) == font.getsize("Hg")
assert np.abs(np.subtract(font.getsize("Hg"), picture.getbbox()[2:])).max() <= 2  # the margins
assert np.reshape([1, 2], newshape=[2, 1]).shape == (2, 1) and len(np.linspace(0, 1, 3.0)) == 3
import json, random, yaml
assert json.loads("[1]", encoding="utf8") == random.sample({1: 2}.keys(), 1) == [1]
assert yaml.load("a: !!python/tuple [1]") == {"a": (1,)}
red, green = np.uint8([200, 100])
assert (red + 256 * green, 1 - red, red << 8, red**2) == (25800, -199, 51200, 40000)
assert (red - green).dtype == (red * np.uint8([1])).dtype == np.uint8 and [1] * red == [1] * 200
assert json.dumps(np.float32(3) / 2) == "1.5"
sys.exit(7)
"""
PARENT = """\
from collections import Sequence
import multiprocessing, subprocess
import paddle

def work():
    print("worker", paddle.__version__, flush=True)

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
    child = "import numpy, sys; print(numpy.int(2), 'jax' in sys.modules, sys.customized)"
    subprocess.run(["python", "-c", child], check=True)
"""


def execute(folder, *arguments):
    root = str(pathlib.Path(__file__).parents[3])
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([root, str(folder)]),
        "JAX_PLATFORMS": "cpu",
    }
    for name in ("FLUIDJAX_CUDA_ON_CPU", "XLA_FLAGS", "CPU_NUM", "JAX_NUM_CPU_DEVICES"):
        environment.pop(name, None)
    command = [sys.executable, "-c", "from fluidjax.cli import main; main()", "exec", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_arguments_status_and_old_idioms(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "train.py").write_bytes(OLD_SCRIPT.encode("gbk"))
    neighbour = "import collections\nPoint = collections.namedtuple('Point', 'x')"
    (tmp_path / "job" / "neighbour.py").write_text(neighbour)
    argv = ["job/train.py", "--help", "--", "--cuda-on-cpu", "a b"]
    result = execute(tmp_path, "--cuda-on-cpu", *argv)
    assert result.stdout == f"{argv} 2\n3.0 6 array([3.], dtype=float32) float32\n", result.stderr
    assert result.returncode == 7


def test_children_are_fluid_processes_too(tmp_path):
    (tmp_path / "parent.py").write_text(PARENT)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    result = execute(tmp_path, "--paddle-version", "2.4.2", "-m", "parent")
    assert result.stdout == "worker 2.4.2\n2 False True\n", result.stderr


def test_the_traceback_starts_in_the_script(paddle, tmp_path, monkeypatch, capsys):
    # What `exec` changes for good is put back, or left to the test above.
    monkeypatch.setattr(period, "restore", lambda: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name, value in ("argv", []), ("path", [*sys.path]), ("excepthook", sys.__excepthook__):
        monkeypatch.setattr(sys, name, value)
    monkeypatch.setattr(places, "gpus", tuple)
    monkeypatch.delenv(places.CUDA_ON_CPU, raising=False)
    (script := tmp_path / "train.py").write_text("from paddle import fluid\nfluid.CUDAPlace(0)\n")
    with pytest.raises(SystemExit, match="1"):
        exec_script(str(script))
    report = capsys.readouterr().err
    assert f'call last):\n  File "{script}", line 2, in <module>' in report
    assert "--cuda-on-cpu" in report.splitlines()[-1]


def test_ctrl_c_in_a_callback_of_the_collector_is_not_lost(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import signal, time, weakref\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try:\n"
        "    kept = weakref.ref(held := {0}, lambda _: signal.raise_signal(signal.SIGINT))\n"
        "    del held\n"
        "    [time.sleep(0.01) for _ in range(2000)]\n"
        "except KeyboardInterrupt:\n"
        "    print('stopped')\n"
    )
    command = [sys.executable, "-m", "fluidjax", "exec", script]
    assert subprocess.check_output(command, text=True) == "stopped\n"


def test_messages_from_an_old_protoc_are_loaded(tmp_path, monkeypatch):
    (tmp_path / "old_pb2.py").write_text(r"""
from google.protobuf import descriptor as _descriptor
_b = lambda text: text.encode("latin1")
DESCRIPTOR = _descriptor.FileDescriptor(
    name="old.proto", serialized_pb=_b('\n\told.proto"\x0e\n\x01M\x12\t\n\x01n\x18\x01 \x01(\x05')
)
_M = _descriptor.Descriptor(name="M", full_name="M", filename=None, containing_type=None)
""")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [period._OnImport(), *sys.meta_path])
    assert importlib.import_module("old_pb2").M(n=5).SerializeToString() == b"\x08\x05"
