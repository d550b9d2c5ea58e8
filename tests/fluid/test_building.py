"""What the differential test cannot see: errors, values, and edits to programs."""

import inspect

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import layers
from tests.fluid.differential import declare


def run(fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=fetches)


MISTAKES = {
    "elementwise_add": lambda x: x + declare(fluid, -1, 3, 5),
    "matmul": lambda x: layers.matmul(x, declare(fluid, 5, 2)),
    "concat": lambda x: layers.concat([x, declare(fluid, -1, 2, 4)], axis=2),
    "cannot take the shape": lambda x: layers.reshape(declare(fluid, 2, 3), [4, -1]),
    "transpose": lambda x: layers.transpose(x, [1, 0]),
    "split": lambda x: layers.split(x, 2, dim=1),
    "NCHW": lambda x: layers.conv2d(x, 2, 3),
    "known sizes": lambda x: layers.fc(declare(fluid, -1, -1), 2),
    "outside axis 1": lambda x: x[:, 3],
    "must be whole": lambda x: layers.reshape(x, [-1, 2.5]),
    "must be a Variable": lambda x: layers.relu(np.ones(3)),
    "no op 'rleu'": lambda x: layers.fc(x, 2, act="rleu"),
    "holds integers": lambda x: x.astype("int64") * 0.5,
    "already exists": lambda x: fluid.data(x.name, [7]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_the_users_line(message):
    with pytest.raises(fluidjax.FluidError, match=message) as raised:
        MISTAKES[message](declare(fluid, -1, 3, 4))
    line = MISTAKES[message].__code__.co_firstlineno
    assert str(raised.value).startswith(f"{__file__}:{line}: ")


def test_a_picture_of_unknown_size_may_be_pooled_for_a_dense_layer(program):
    pooled = layers.pool2d(fluid.data("x", [None, 3, None, None]), 2)
    assert layers.fc(pooled, 5).shape == (-1, 5)
    assert program.global_block().var("fc_0.w_0").shape == (3, 5)


def test_a_refused_op_is_described_and_not_added(program):
    x, y = fluid.data("x", [None, 3]), fluid.data("y", [5, 4])
    with pytest.raises(ValueError, match=r"X=x: float32\[-1, 3\]\s+Y=y: float32\[5, 4\]") as raised:
        layers.matmul(x, y)
    assert "840" not in str(raised.value).partition("cannot")[2]
    assert not program.global_block().ops


def test_subscripts_agree_with_numpy():
    array = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    s = np.s_
    items = [s[-1], s[1:, -2], s[..., 0], s[::2], s[:, ::-2], s[:, 3::-1], s[:, :1:-1]]
    items += [s[0, ::-1], s[1, :, ::-1], s[np.int64(2)], s[:, 1, 1:5:2], s[-2:, ..., :-1]]
    x = fluid.data("x", array.shape)
    results = [x[item] for item in items]
    for item, declared, value in zip(items, results, run(results, x=array), strict=True):
        np.testing.assert_array_equal(value, array[item], err_msg=str(item))
        assert declared.shape == array[item].shape


def test_a_variable_index_is_read_at_run_time():
    x, i = fluid.data("x", [None, 2]), fluid.data("i", [1], "int64")
    array = np.arange(8, dtype=np.float32).reshape(4, 2)
    row, rest = run([x[i], x[i:]], x=array, i=np.array([2]))
    assert row.tolist() == [4, 5] and rest.tolist() == [[4, 5], [6, 7]]


def test_arguments_that_fluid_loses_are_honoured():
    x = fluid.data("x", [3, 3])
    array = np.array([[-3, 1, 2], [4, -5, 6], [7, 8, 0]], np.float32)
    outs = [
        layers.clamp(x, max=2),
        layers.cross(x * x, x, 0),
        layers.uniform_random([2], "float64"),
    ]
    clamped, crossed, drawn = run(outs, x=array)
    np.testing.assert_array_equal(clamped, np.minimum(array, 2))
    np.testing.assert_array_equal(crossed, np.cross(array * array, array, axis=0))
    assert drawn.dtype == np.float64
    momentum = fluid.data("momentum", [1])
    assert layers.batch_norm(x, momentum=momentum).op.input("MomentumTensor") == ["momentum"]


def test_swish_warns_that_beta_is_lost():
    with pytest.warns(UserWarning, match="beta=2"):
        assert layers.swish(declare(fluid, 3), beta=2).op.attr("beta") == 1


def test_hash_has_a_column_for_each_hash():
    hashed = layers.hash(declare(fluid, -1, 2, dtype="int32", lod=1), 100, num_hash=3)
    assert (hashed.shape, hashed.lod_level, hashed.op.attr("mod_by")) == ((-1, 3, 1), 1, 100)


def test_fixed_rows_do_not_fix_the_number_of_sequences():
    x = declare(fluid, 7, 3, lod=1)
    assert layers.sequence_pool(x, "sum").shape == (-1, 3)
    assert layers.sequence_conv(x, 2).shape == (7, 2)


def test_an_array_of_another_shape_initialises_with_a_warning():
    table = fluid.initializer.NumpyArrayInitializer(np.ones((5, 2)))
    with pytest.warns(UserWarning, match=r"declared as \(4, 2\)"):
        parameter = layers.create_parameter([4, 2], "float32", default_initializer=table)
    assert run([parameter])[0].shape == (5, 2)


def test_weight_norm_starts_as_the_plain_weight():
    weight = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    attr = fluid.WeightNormParamAttr(1, "w", fluid.initializer.NumpyArrayInitializer(weight))
    out = layers.fc(fluid.data("x", [None, 2]), 3, param_attr=attr, bias_attr=False)
    value, lengths = run([out, "w_g"], x=np.eye(2, dtype=np.float32))
    np.testing.assert_allclose(value, weight, rtol=1e-6)
    np.testing.assert_allclose(lengths, np.linalg.norm(weight, axis=0, keepdims=True), rtol=1e-6)


def test_a_number_that_integers_change_is_reported():
    ids = fluid.data("ids", [None], "int64")
    with pytest.warns(UserWarning, match="100000007 counts as 100000008 .* 'ids'") as caught:
        results = [ids % 100000007, ids + 100000007]
    with pytest.warns(UserWarning, match="0.5 counts as 0 "):
        results.append(ids < 0.5)
    assert [warning.filename for warning in caught] == [__file__] * 2
    results.append(ids % layers.fill_constant([1], "int64", 100000007))
    values = [x.tolist() for x in run(results, ids=np.int64([100000007, 0]))]
    assert values == [[100000007, 0], [200000015, 100000008], [False, False], [0, 0]]


def test_edits_reach_the_next_run(program):
    out, executor = layers.scale(fluid.data("x", [1]), 2.0), fluid.Executor()
    x = np.ones(1, np.float32)
    assert executor.run(feed={"x": x}, fetch_list=[out]) == [2]
    out.op.desc._set_attr("scale", 3)
    assert executor.run(feed={"x": x}, fetch_list=[out]) == [3]
    program.global_block()._rename_var("x", "z")
    assert executor.run(feed={"z": x}, fetch_list=[out]) == [3]
    copy = fluid.Program.parse_from_string(program.desc.serialize_to_string())
    assert str(copy) == str(program) and "data_type: FP32" in str(copy)


def test_guards_unwind_after_an_error(program):
    with pytest.raises(KeyError), fluid.program_guard(fluid.Program()), fluid.name_scope("a"):
        raise KeyError
    assert fluid.default_main_program() is program
    assert layers.zeros([1], "int32").op.attr("op_namescope") == "/"


def test_lod_tensors():
    place = fluid.CPUPlace()
    tensor = fluid.create_lod_tensor([[1, 2], [3]], [[2, 1]], place)
    assert np.array(tensor).tolist() == [[1], [2], [3]] and tensor.lod() == [[0, 2, 3]]
    assert fluid.create_lod_tensor(tensor, [[1, 1], [1, 2]], place).lod() == [[0, 1, 2], [0, 1, 3]]
    drawn = np.array(fluid.create_random_int_lodtensor([[200, 100]], [2], place, 3, 4))
    assert drawn.shape == (300, 2) and drawn.dtype == np.int64 and set(drawn.flat) == {3, 4}
    with pytest.raises(fluidjax.FluidError, match="end at 2, but there are 3 rows"):
        fluid.create_lod_tensor(np.ones((3, 1)), [[1, 1]], place)


def test_nests():
    nest = {"b": [1, (2, 3)], "a": 4}
    assert layers.utils.flatten(nest) == [4, 1, 2, 3]
    assert layers.utils.map_structure(max, nest, {"a": 0, "b": [5, (0, 5)]}) == {
        "b": [5, (2, 5)],
        "a": 4,
    }
    with pytest.raises(ValueError, match="not nested alike"):
        layers.utils.assert_same_structure([1, [2]], [1, 2])


def test_versions_and_flags():
    fluid.require_version("1.6", "1.8.5")
    with pytest.raises(fluidjax.FluidError, match=r"needs Paddle 2\.0 or later"):
        fluid.require_version("2.0")
    fluid.set_flags({"FLAGS_conv_workspace_size_limit": 64})
    assert fluid.get_flags("FLAGS_conv_workspace_size_limit").popitem()[1] == 64


def test_star_import_gives_the_layers():
    assert {"fc", "While", "rnn", "yolo_box"} <= set(layers.__all__)
    assert not any(inspect.ismodule(getattr(layers, name)) for name in layers.__all__)
