import importlib
import logging
import pathlib
import pkgutil
import sys
import types

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid

NAMES = pathlib.Path(__file__).parents[2] / "fixtures" / "fluid_names.txt"
MODULES = """
    fluid.layers.nn fluid.layers.tensor fluid.layers.ops fluid.layers.control_flow fluid.layers.io
    fluid.layers.rnn fluid.layers.detection fluid.layers.utils fluid.layers.learning_rate_scheduler
    fluid.layers.layer_function_generator fluid.param_attr fluid.framework fluid.core fluid.executor
    fluid.initializer fluid.layer_helper fluid.optimizer fluid.regularizer fluid.profiler fluid.io
    fluid.contrib.layers.rnn_impl fluid.contrib.reader.distributed_reader fluid.log_helper
    fluid.incubate.data_generator fluid.wrapped_decorator reader reader.decorator batch compat
    dataset.common dataset.mnist inference version utils.plot fluid.proto.framework_pb2
    fluid.install_check fluid.debugger fluid.proto.data_feed_pb2 fluid.dygraph.parallel_helper
    fluid.incubate.fleet.base.mode
"""


def exists(name):
    try:
        return pkgutil.resolve_name(name.replace(".", ":", 1)) is not None
    except AttributeError:
        return False


def test_the_names_that_scripts_use_exist(paddle):
    importlib.import_module("paddle.fluid.incubate.fleet.base.role_maker")
    names = [line for line in NAMES.read_text().splitlines() if not line.startswith("#")]
    assert [name for name in names if not exists(name)] == []


def test_what_layer_functions_import_with_a_star(paddle):
    exec("from paddle.common_ops_import import *", names := {})
    assert names["LayerHelper"] is fluid.layer_helper.LayerHelper
    assert names["in_dygraph_mode"] is fluid.in_dygraph_mode


def test_fluids_insides_can_be_imported_but_not_used(paddle):
    from paddle.fluid.dygraph.dygraph_to_static.loop_transformer import LoopTransformer

    with pytest.raises(fluidjax.FluidError, match="declarative"):
        LoopTransformer()


def test_modules_are_ours_and_imported_once(paddle):
    fluidjax.install_as_paddle()
    for path in MODULES.split():
        module = importlib.import_module(f"paddle.{path}")
        assert sys.modules[module.__name__] is module and module.__name__.startswith("fluidjax.")
    assert paddle.fluid is fluid and paddle.__version__ == "1.8.5"
    assert all(map(callable, [paddle.batch, fluid.data, fluid.layers.rnn]))
    assert fluid.contrib.layers.index_sample is fluid.layers.index_sample


def test_the_real_paddle_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", real := types.ModuleType("paddle"))
    with pytest.raises(fluidjax.FluidError, match="already imported"):
        fluidjax.install_as_paddle()
    assert sys.modules["paddle"] is real


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [
        ("paddle.fluid.layers.io.Send()", fluidjax.FluidError, "servers hold nothing"),
        ("import paddle.vision.ops as o; o.nms()", fluidjax.FluidError, "Paddle 2.*fluidjax.load"),
        ("paddle.dataset.mq2007.train()", fluidjax.FluidError, "write a reader"),
        ("paddle.fluid.contrib.slim.core.Compressor()", fluidjax.FluidError, "Quantise with"),
        ("paddle.fluid.load_op_library('x.so')", fluidjax.FluidError, "@fluidjax.op"),
        (
            "import runpy; runpy.run_module('paddle.distributed.launch')",
            Exception,
            "fluidjax launch",
        ),
        ("paddle.fluid.layers.conv2D", AttributeError, "Did you mean conv2d"),
        ("import paddle.fluid.nothing", ImportError, "no paddle.fluid.nothing"),
    ],
)
def test_what_is_missing_says_what_to_use(paddle, code, kind, advice):
    with pytest.raises(fluidjax.FluidError, match=advice) as caught:
        exec(code, {"paddle": paddle})
    assert isinstance(caught.value, kind)


def test_pslib_is_refused_only_when_used(paddle):
    from paddle.fluid.incubate.fleet.parameter_server.pslib import fleet

    with pytest.raises(fluidjax.FluidError, match="servers hold nothing"):
        fleet.init()


def test_what_is_refused_can_be_imported_and_subclassed(paddle):
    from paddle.fluid.contrib.slim.quantization import PostTrainingQuantization
    from paddle.fluid.incubate.fleet.utils.hdfs import HDFSClient
    from paddle.vision.transforms import Compose

    class Mine(PostTrainingQuantization):
        def __init__(self):
            pass

    assert not isinstance(1, Compose)
    for use, advice in (Mine, "Quantise with"), (HDFSClient, "mount it"), (Compose, "Paddle 2"):
        with pytest.raises(fluidjax.FluidError, match=advice):
            use()


def test_a_module_passes_on_what_fluids_own_imports(paddle):
    from paddle.fluid.framework import core
    from paddle.fluid.layers.control_flow import LayerHelper, fill_constant
    from paddle.fluid.optimizer import Variable, unique_name

    assert (core, unique_name, Variable) == (fluid.core, fluid.unique_name, fluid.Variable)
    assert (LayerHelper, fill_constant) == (fluid.layers.LayerHelper, fluid.layers.fill_constant)
    assert not hasattr(fluid.optimizer, "fc")
    assert (fluid.Linear, fluid.Conv2D) == (fluid.dygraph.Linear, fluid.dygraph.Conv2D)
    assert fluid.optimizer.append_gradient_clip_ops is fluid.clip.append_gradient_clip_ops
    assert paddle.reader.decorator.shuffle is paddle.reader.shuffle
    from paddle.fluid.layers.rnn import map_structure

    assert map_structure(abs, [-1, (2,)]) == [1, (2,)]


def test_the_log_holds_nothing_of_jax(paddle, xla, caplog):
    caplog.set_level(logging.DEBUG)
    y = fluid.layers.tanh(fluid.data("x", [7]))
    fluid.Executor().run(feed={"x": np.ones(7, "float32")}, fetch_list=[y])
    assert caplog.records == []


def test_python_2_helpers(paddle):
    words = [b"a", "b"]
    assert paddle.compat.to_text(words, inplace=True) is words and words == ["a", "b"]
    assert paddle.compat.to_bytes({"é"}) == {b"\xc3\xa9"}
    assert [paddle.compat.round(x) for x in (2.5, -2.5, 0.4)] == [3, -3, 0]


def test_what_code_bases_take_from_fluids_insides(paddle, fresh):
    from paddle.fluid.core import AnalysisConfig, ParallelStrategy
    from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import StrategyFactory

    assert ParallelStrategy().nranks == 1 and StrategyFactory.create_sync_strategy()
    native = AnalysisConfig("model", "params").to_native_config()
    assert (native.prog_file, native.param_file, native.use_gpu) == ("model", "params", False)
    program = fluid.default_main_program()
    assert not program._is_distributed and program._current_role == 0
    program._current_role = fluid.core.op_proto_and_checker_maker.OpRole.Backward
    assert fluid.layers.zeros([1], "float32").op.attr("op_role") == 1
