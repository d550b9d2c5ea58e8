"""What Fluid 1.8.5 computed on several places."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fluidjax import fluid

FOLDER = Path(__file__).parents[1] / "fixtures" / "parallel"


def load(name):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        meta = json.loads(arrays["meta"].tobytes())

        def tensors(entries):
            found = {name: fluid.LoDTensor() for name in dict(entries)}
            for name, entry in dict(entries).items():
                found[name].set(arrays[entry["array"]])
                found[name].set_lod(entry["lod"])
            return found

        return SimpleNamespace(
            program=fluid.Program.parse_from_string(arrays["program"].tobytes()),
            spec=meta["parallel"],
            state=tensors(meta["state"]),
            steps=[(tensors(step["feed"]), tensors(step["fetch"])) for step in meta["steps"]],
            final=tensors(meta["final"]),
            tolerance={"rtol": meta["rtol"], "atol": meta["atol"]},
        )


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.npz")))
def test_training_matches_fluid(name):
    case, strategy = load(name), fluid.BuildStrategy()
    strategy.reduce_strategy = strategy.ReduceStrategy[case.spec["reduce"]]
    strategy.gradient_scale_strategy = strategy.GradientScaleStrategy[case.spec["scale"]]
    compiled = fluid.CompiledProgram(case.program).with_data_parallel(
        case.spec["loss"], strategy, places=fluid.cpu_places(case.spec["places"])
    )
    executor, scope = fluid.Executor(fluid.CPUPlace()), fluid.global_scope()
    for variable, tensor in case.state.items():
        scope.var(variable).get_tensor().set(tensor.data)
    for feed, wanted in case.steps:
        fetched = executor.run(compiled, feed, list(wanted), return_numpy=False)
        for tensor, want in zip(fetched, wanted.values(), strict=True):
            assert tensor.lod() == want.lod()
            np.testing.assert_allclose(tensor, want, **case.tolerance, strict=True)
    for variable, want in case.final.items():
        np.testing.assert_allclose(scope.find_var(variable).get_tensor(), want, **case.tolerance)
