import json

import numpy as np
import pytest

from fluidjax import FluidError, fluid
from fluidjax.fluid.core import AnalysisConfig, PaddleBuf, PaddleDType, PaddleTensor
from fluidjax.fluid.toplevel import inference

ROWS, IDS = np.float32([[1, 2], [3, 4], [5, 6]]), np.int64([[7], [8], [9]])
SUMS = [[10, 20], [80, 100]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that sums each sequence of rows times a weight of 10, and adds 1 to some ids."""
    folder = tmp_path_factory.mktemp("predictor")
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
        rows, ids = fluid.data("rows", [-1, 2], lod_level=1), fluid.data("ids", [-1, 1], "int64", 1)
        ten = fluid.initializer.Constant(10)
        weight = fluid.layers.create_parameter([1], "float32", default_initializer=ten)
        outputs = [fluid.layers.sequence_pool(rows * weight, "sum"), ids + 1]
        (executor := fluid.Executor(fluid.CPUPlace())).run(fluid.default_startup_program())
        save = fluid.io.save_inference_model
        save(str(folder / "separate"), ["rows", "ids"], outputs, executor)
        save(str(folder), ["rows", "ids"], outputs, executor, None, "net", "weights")
    return folder


def test_tensors_by_position_and_by_name(folder):
    rows = PaddleTensor()
    rows.name, rows.shape, rows.lod = "rows", [3, 2], [[0, 1, 3]]
    rows.data = PaddleBuf([1, 2, 3, 4, 5, 6])
    ids, config = PaddleTensor(IDS, "ids", [[0, 2, 3]]), AnalysisConfig(str(folder / "separate"))
    config.disable_gpu()
    config.enable_mkldnn()
    predictor = fluid.core.create_paddle_predictor(config)
    sums, following = predictor.run([rows, ids])
    assert sums.as_ndarray().tolist() == SUMS and sums.data.float_data() == [10, 20, 80, 100]
    assert (following.dtype, following.lod) == (PaddleDType.INT64, [[0, 2, 3]])
    assert following.data.int64_data() == [8, 9, 10] and following.shape == [3, 1]
    assert predictor.get_output_tensor(sums.name).copy_to_cpu().tolist() == SUMS

    config.switch_specify_input_names(True)
    by_name = fluid.core.create_paddle_predictor(AnalysisConfig(config))
    assert by_name.run([ids, rows])[0].as_ndarray().tolist() == SUMS

    with pytest.raises(FluidError, match=r"\['rows', 'ids'\], but 1 were given"):
        predictor.run([rows])
    with pytest.raises(FluidError, match="'ids' stands in the place of 'rows'"):
        predictor.run([ids, rows])
    with pytest.raises(FluidError, match="'rows' is given twice"):
        by_name.run([rows, ids, rows])
    with pytest.raises(FluidError, match="no input 'other'"):
        by_name.run([rows, ids, PaddleTensor(IDS, "other")])
    config.set_params_file(str(folder / "absent"))
    with pytest.raises(FluidError, match="absent"):
        fluid.core.create_paddle_predictor(config)
    rows.shape = [4, 2]
    with pytest.raises(FluidError, match=r"'rows' is float32\[4, 2\].* 32 bytes.* 24"):
        predictor.run([rows, ids])


@pytest.mark.parametrize("from_memory", [False, True])
def test_handles(folder, from_memory, monkeypatch):
    monkeypatch.chdir(folder.parent)
    config = inference.Config(f"{folder.name}/net", f"{folder.name}/weights")
    if from_memory:
        program, weights = ((folder / name).read_bytes() for name in ("net", "weights"))
        config = inference.Config()
        config.set_model_buffer(program, len(program), weights, len(weights))
    predictor = inference.create_predictor(config)
    output, twin = predictor.get_output_handle(predictor.get_output_names()[0]), predictor.clone()
    for name, array in zip(predictor.get_input_names(), [ROWS, IDS], strict=True):
        handle = predictor.get_input_handle(name)
        handle.set_lod([[0, 1, 3]])
        handle.copy_from_cpu(array)
    assert predictor.run()
    assert output.copy_to_cpu().tolist() == SUMS and output.shape() == [2, 2]
    with pytest.raises(FluidError, match="'rows' holds nothing"):
        twin.run()
    with pytest.raises(FluidError, match="no input 'x'"):
        predictor.get_input_handle("x")


def test_an_input_is_copied_unless_sharing_is_asked_for(folder):
    predictor = inference.create_predictor(inference.Config(str(folder / "separate")))
    handles = {name: predictor.get_input_handle(name) for name in ("rows", "ids")}
    copied, shared = ROWS.copy(), IDS.copy()
    for handle in handles.values():
        handle.set_lod([[0, 1, 3]])
    handles["rows"].copy_from_cpu(copied)
    handles["ids"].share_external_data(shared)
    tensors = PaddleTensor(copied), PaddleTensor(shared, copy=False)
    with_lod = fluid.create_lod_tensor(copied, [[1, 2]], fluid.CPUPlace())
    copied[:] = shared[:] = 0
    predictor.run()
    outputs = map(predictor.get_output_handle, predictor.get_output_names())
    assert [output.copy_to_cpu().tolist() for output in outputs] == [SUMS, [[1]] * 3]
    assert [tensor.as_ndarray().tolist() for tensor in tensors] == [ROWS.tolist(), [[0]] * 3]
    assert np.array(with_lod).tolist() == ROWS.tolist()


def test_the_profiler_reports_kernels(tmp_path, capsys):
    with fluid.program_guard(program := fluid.Program()):
        out = fluid.layers.exp(fluid.data("x", [3, 2]))
    executor = fluid.Executor(fluid.CPUPlace())
    with fluid.profiler.profiler("All", "total", str(tmp_path / "profile")):
        executor.run(program, {"x": ROWS}, [out])
        fluid.profiler.reset_profiler()
        for _ in range(3):
            executor.run(program, {"x": ROWS}, [out])
    kernel, calls, *_ = capsys.readouterr().out.splitlines()[1].split()
    events = json.loads((tmp_path / "profile").read_text())["traceEvents"]
    assert calls == "3" and kernel in {event.get("name") for event in events}


def test_generated_layers_and_load(tmp_path):
    from fluidjax.fluid.layers.layer_function_generator import generate_layer_fn
    from fluidjax.formats.tensors import write_tensor

    with (tmp_path / "rows").open("wb") as file:
        write_tensor(file, ROWS)
    with fluid.program_guard(program := fluid.Program()):
        fluid.layers.load(x := fluid.layers.create_tensor("float32"), str(tmp_path / "rows"))
        out = generate_layer_fn("scale")(x=x, scale=-1.0, bias=3.0, act="relu")
    (result,) = fluid.Executor(fluid.CPUPlace()).run(program, {}, [out])
    assert result.tolist() == [[2, 1], [0, 0], [0, 0]]
    with pytest.raises(TypeError, match=r"only \['X'\] by position"):
        generate_layer_fn("leaky_relu")(x, 0.5)
