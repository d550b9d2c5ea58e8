"""Every command, in one process whose locale knows only ASCII and whose cache is damaged."""

import os
import subprocess
import sys

import numpy as np
import pytest

from fluidjax import fluid, load
from fluidjax.formats.models import write_model
from tests.cli import networks
from tests.cli.networks import WEIGHT

SCRIPT = """
import sys
from pathlib import Path
import jax
from fluidjax import cli

folder = sys.argv[1]

def run(command):
    try:
        cli.main(command.split())
    except SystemExit as exit:
        assert not exit.code, command

run("exec script.py")
entries = list(Path(jax.config.jax_compilation_cache_dir).iterdir())
for entry in entries:
    entry.write_bytes(entry.read_bytes()[:10])
run("exec script.py")
assert entries and all(entry.stat().st_size > 10 for entry in entries)
run("run model --random")
run("inspect model --parameters --graph graph.dot")
run(f"train model data.npz --loss mse -o {folder}")
run(f"convert {folder}/model --to npz -o {folder}.npz")
run("ops")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names ignore the locale")
def test_names_outside_the_locale_stop_nothing(tmp_path):
    with networks.building() as (main, _):
        y = fluid.layers.fc(fluid.data("输入", [None, 2]), 3, param_attr="权重", bias_attr=False)
        y = fluid.layers.Print(y, message="你好")
    main.set_interface(["输入"], [y.name])
    write_model(tmp_path / "model", main.to_proto(), {"权重": WEIGHT})
    np.savez(tmp_path / "data.npz", 输入=np.ones((2, 2), "f"), label=np.ones((2, 3)))
    (tmp_path / "script.py").write_text("import jax; print('\\u811a', jax.jit(lambda: 1)())")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("JAX_COMPILATION", "FLUIDJAX_NO_CACHE"))
    }
    environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii"}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "用户")
    command = [sys.executable, "-c", SCRIPT, "运行"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert "\\u811a" in done.stdout and "\\u6743\\u91cd" in done.stdout
    assert list(load(tmp_path / "运行" / "model").params) == ["权重"]
