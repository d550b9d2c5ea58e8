"""What a parameter-server script does before its job starts."""

import numpy as np
import pytest

from fluidjax import FluidError, fluid
from fluidjax.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker
from fluidjax.fluid.transpiler.initial import InitialRows

SERVER = {
    "PADDLE_PSERVERS_IP_PORT_LIST": "127.0.0.1:1,127.0.0.1:2",
    "PADDLE_TRAINERS_NUM": "3",
    "TRAINING_ROLE": "PSERVER",
    "POD_IP": "127.0.0.1",
    "PADDLE_PORT": "2",
}


def role(monkeypatch, **changes):
    for name, text in (SERVER | changes).items():
        monkeypatch.setenv(name, text)
    return PaddleCloudRoleMaker()


def test_a_server_knows_its_place(monkeypatch):
    server = role(monkeypatch)
    assert (server.is_server(), server.server_index(), server.worker_num()) == (True, 1, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"PADDLE_PORT": "3"}, "127.0.0.1:3, which is not in"),
        ({"TRAINING_ROLE": ""}, "TRAINING_ROLE is not set"),
        ({"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": "3"}, "no trainer 3 among 3"),
    ],
)
def test_an_impossible_role_is_refused(monkeypatch, changes, message):
    with pytest.raises(FluidError, match=message):
        role(monkeypatch, **changes)


def test_a_table_starts_the_same_however_it_is_cut(monkeypatch):
    monkeypatch.setattr("fluidjax.values.pieces.PIECE_BYTES", 4 * 4 * 300)
    uniform = fluid.ParamAttr("table", fluid.initializer.Uniform(1, 3))
    fluid.embedding(fluid.data("ids", [-1], "int64"), [1000, 4], True, param_attr=uniform)
    one, other = (InitialRows(fluid.default_startup_program(), "table", 7) for _ in range(2))
    whole = np.asarray(one)
    np.testing.assert_array_equal(other[250:950], whole[250:950])
    assert len(np.unique(whole, axis=0)) == 1000
    np.testing.assert_allclose(np.quantile(whole, [0, 0.5, 1]), [1, 2, 3], atol=0.05)
