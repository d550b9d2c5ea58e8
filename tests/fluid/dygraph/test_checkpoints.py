import json
import pathlib
import pickle

import numpy as np
import pytest

from fluidjax.errors import FormatError
from tests.fluid.dygraph.checkpoint import train
from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    to_variable,
    update,
)

FIXTURES = pathlib.Path(__file__).parents[2] / "fixtures" / "dygraph"
RESUMED = json.loads((FIXTURES / "losses.json").read_text())


def test_resumes_from_fluids_files():
    assert train(load=FIXTURES / "model") == pytest.approx(RESUMED, 1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_writes_the_files_that_fluid_does(tmp_path):
    train(save=tmp_path / "new" / "model")
    for name in "model.pdparams", "model.pdopt":
        ours, theirs = (
            pickle.loads((folder / name).read_bytes()) for folder in (tmp_path / "new", FIXTURES)
        )
        assert list(ours) == list(theirs)
        for key, value in theirs.items():
            if isinstance(value, dict):
                assert ours[key] == value
            else:
                np.testing.assert_allclose(ours[key], value, 1e-4, 1e-6, strict=True)
    assert train(load=tmp_path / "new" / "model.pdparams") == pytest.approx(RESUMED, 1e-5)


def test_a_checkpoint_cannot_run_code(tmp_path):
    (tmp_path / "model.pdparams").write_bytes(pickle.dumps({"weight": pathlib.Path("x")}))
    with pytest.raises(FormatError, match=r"model\.pdparams"):
        dygraph.load_dygraph(tmp_path / "model")
    with pytest.raises(RuntimeError, match=r"other\.pdparams does not exist"):
        dygraph.load_dygraph(tmp_path / "other")


def test_a_state_that_does_not_fit_changes_nothing(eager):
    net = fill(dygraph.Linear(3, 2))
    before = net.weight.numpy()
    with pytest.raises(ValueError, match=r"'linear_0.b_0' is float32\[2\].*float32\[3\]"):
        net.set_dict({"weight": randn(3, 2), "bias": randn(3)})
    adam = fluid.optimizer.Adam(parameter_list=net.parameters())
    adam.set_dict({"linear_7.w_0_moment1_0": randn(3, 2)})
    with pytest.raises(RuntimeError, match=r"needs 'linear_0.w_0_moment1_0'"):
        update(layers.mean(net(to_variable(randn(1, 3)))), adam, net)
    np.testing.assert_array_equal(net.weight.numpy(), before)


def test_a_loaded_state_is_saved_again_before_any_step(eager):
    net = dygraph.Linear(3, 4, bias_attr=False)
    _, state = dygraph.load_dygraph(FIXTURES / "model")
    adam = fluid.optimizer.Adam(dygraph.NoamDecay(1, 1), parameter_list=net.parameters())
    adam.set_dict(state)
    name = "linear_0.w_0_moment1_0"
    np.testing.assert_array_equal(adam.state_dict()[name].numpy(), state[name])


def test_a_warm_up_resumes_the_schedule_behind_it(eager):
    def make():
        return dygraph.LinearLrWarmup(dygraph.ExponentialDecay(1.0, 1, 0.5), 2, 0.0, 1.0)

    first, second = make(), make()
    for _ in range(3):
        first()
    second.set_dict(first.state_dict())
    assert float(second()) == 0.5**3
