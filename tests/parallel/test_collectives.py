from pathlib import Path

import numpy as np
import pytest

from fluidjax import FluidError, fluid
from fluidjax.fluid.transpiler import collective
from tests.parallel import regression
from tests.parallel.regression import assert_close, on_places, value
from tests.programs import program

FOLDER = Path(__file__).parents[1] / "fixtures" / "parallel"
A, B = np.float32([[1, -2], [3, 4]]), np.float32([[5, 6], [-7, 8]])
CASES = [
    ("c_allreduce_sum", {}, [A + B] * 2),
    ("c_allreduce_prod", {}, [A * B] * 2),
    ("c_allreduce_max", {}, [np.maximum(A, B)] * 2),
    ("c_allreduce_min", {}, [np.minimum(A, B)] * 2),
    ("allreduce", {"reduce_type": 1}, [A * B] * 2),
    ("allreduce", {"reduce_type": 3}, [np.minimum(A, B)] * 2),
    ("c_broadcast", {"root": 1}, [B, B]),
    ("broadcast", {}, [A, A]),
    ("c_allgather", {"nranks": 2}, [A, B, A, B]),
    ("c_reducescatter", {"nranks": 2}, [A + B]),
    ("c_sync_calc_stream", {}, [A, B]),
    ("c_sync_comm_stream", {}, [A, B]),
]


@pytest.mark.covers("allreduce broadcast c_allgather c_allreduce_max c_allreduce_min")
@pytest.mark.covers("c_allreduce_prod c_allreduce_sum c_broadcast c_comm_init c_gen_nccl_id")
@pytest.mark.covers("c_reducescatter c_sync_calc_stream c_sync_comm_stream c_comm_init_all")
@pytest.mark.covers("gen_nccl_id")
def test_collectives_exchange_values_and_communicators_fall_away():
    ops = [(type, "X=x", f"Out=y{i}", attrs) for i, (type, attrs, _) in enumerate(CASES)]
    ops += [("gen_nccl_id", "", "NCCLID=id"), ("c_gen_nccl_id", "", "Out=id")]
    ops += [("c_comm_init", "X=id", "", {"nranks": 2}), ("c_comm_init_all", "", "")]
    compiled = on_places(2, program=program(*ops, persistable=["id"], x=A))
    names = [f"y{i}" for i in range(len(CASES))]
    fetched = fluid.Executor("cpu").run(compiled, [{"x": A}, {"x": B}], names)
    assert [y.tolist() for y in fetched] == [np.concatenate(ys).tolist() for *_, ys in CASES]


def transpiled_by_fluid(mode):
    files = (FOLDER / f"{mode}.{name}" for name in ("startup", "main"))
    return [fluid.Program.parse_from_string(file.read_bytes()) for file in files]


def transpiled_here(mode):
    regression.build()
    transpiler = collective.LocalSGD() if mode == "local_sgd" else collective.GradAllReduce()
    transpiler.transpile(None, None, 0, "127.0.0.1:1,127.0.0.1:2", "127.0.0.1:1")
    return fluid.default_startup_program(), fluid.default_main_program()


@pytest.mark.parametrize("transpiled", [transpiled_by_fluid, transpiled_here])
@pytest.mark.parametrize("mode", ["grad_allreduce", "local_sgd"])
def test_transpiled_programs_average_over_the_trainers(transpiled, mode):
    (startup, main), executor = transpiled(mode), fluid.Executor("cpu")
    with pytest.raises(FluidError, match="made for 2 devices, but runs on 1"):
        executor.run(startup)
    executor.run(on_places(2, program=startup))
    w, shares = value("w"), regression.split(regression.batch(4), [2, 2])
    (ws,) = executor.run(on_places(2, program=main), shares, ["w"], return_merged=False)
    assert_close(ws, [regression.descend(w, shares)] * 2)


def test_a_parameter_server_program_is_refused():
    sending = program(("send", "X=x", "Out=sent"), x=A)
    with pytest.raises(FluidError, match=r"parameter server.*collective training"):
        fluid.Executor("cpu").run(on_places(2, program=sending), {"x": A})
