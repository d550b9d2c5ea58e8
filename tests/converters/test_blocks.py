"""JAX source reads like a port: a function for each block, loops, and only the code that runs."""

import ast
import re

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import layers
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.templates import Template
from tests.converters.helpers import assert_passes_ruff, assert_same, model, text_of
from tests.programs import MODELS, recorded_steps
from tests.runtime.networks import inference


def functions_of(module):
    return {x.name: x for x in ast.parse(text_of(module)).body if isinstance(x, ast.FunctionDef)}


def narrow_resnet_50():
    def conv_bn(x, width, size, stride=1, act=None):
        x = layers.conv2d(x, width, size, stride, size // 2, bias_attr=False)
        return layers.batch_norm(x, act, is_test=True)

    x = conv_bn(fluid.data("image", [None, 3, 32, 32]), 2, 7, 2, "relu")
    x = layers.pool2d(x, 3, "max", 2, 1)
    for stage, depth in enumerate([3, 4, 6, 3]):
        for index in range(depth):
            width, stride = 2 + stage, 2 if stage and not index else 1
            y = conv_bn(conv_bn(x, width, 1, act="relu"), width, 3, stride, "relu")
            y = conv_bn(y, 4 * width, 1)
            x = layers.relu((x if index else conv_bn(x, 4 * width, 1, stride)) + y)
    return layers.fc(layers.pool2d(x, pool_type="avg", global_pooling=True), 10)


def test_resnet_50_is_short(converted):
    source = inference(narrow_resnet_50)
    result = converted(source.program, weights=source.params)
    assert len(text_of(result).splitlines()) <= 120
    assert len(text_of(result.ops).splitlines()) <= 200
    assert_passes_ruff(result)
    params = result.load_params()
    assert [len(params[f"residual_blocks_{stage}"]) for stage in range(4)] == [2, 3, 5, 2]
    assert text_of(result).count("residual_block(layer, x)") == 4


def test_berts_layers_are_one_function(converted):
    steps, tolerance = recorded_steps("v2_bert")
    result = converted(MODELS / "v2_bert" / "model", inputs=steps[0][0])
    attending = [n for n, x in functions_of(result).items() if "softmax" in ast.unparse(x)]
    assert attending == ["transformer_layer"]
    params = result.load_params()
    assert len(params["transformer_layers"]) == 3
    assert {"query", "key", "value"} <= params["transformer_layers"][0].keys()
    assert_same(jax.jit(result.apply)(params, steps[0][0]), steps[0][1], tolerance)
    assert_passes_ruff(result)


def test_a_mobile_network_has_no_cpu_tuning_and_fluids_weights(converted):
    steps, tolerance = recorded_steps("v2_mobilenet_v3")
    folder = MODELS / "v2_mobilenet_v3" / "model"
    result = converted(folder, inputs=steps[0][0])
    assert not re.search("(?i)tuned|cpu|xla's|_taps|ffi|native|einsum", text_of(result.ops))
    assert_same(result.apply(result.load_params(), steps[0][0]), steps[0][1], tolerance)
    np.testing.assert_equal(result.load_weights(), dict(fluidjax.load(folder).params))


def dense_layers(names, weights):
    ops, x = [], "x"
    for index, name in enumerate(names):
        ops += [
            ("mul", f"X={x} Y={name}.w", f"Out=a{index}"),
            ("elementwise_add", f"X=a{index} Y={name}.b", f"Out=b{index}"),
            ("tanh", f"X=b{index}", f"Out={(x := f'c{index}')}"),
        ]
    return model(*ops, fetches=x, params=weights, x=np.zeros((1, 3), "f"))


@pytest.mark.parametrize(
    "names",
    [
        ["l_3", "l_2", "l_10", "l_1", "l_01"],
        ["{a}", "{b'", 'c"', "\\", "é"],
        ["l_0", "l_1", "l_2", "l_1", "l_3", "l_4", "l_5"],
    ],
)
def test_each_layer_finds_its_own_weights(converted, names):
    random, weights = np.random.default_rng(0), {}
    for name in names:
        weights |= {f"{name}.w": random.normal(size=(3, 3)), f"{name}.b": random.normal(size=3)}
    weights = {name: value.astype("f") for name, value in weights.items()}
    program, given = dense_layers(names, weights)
    result = converted(program, **given)
    params = result.load_params()
    assert "for layer in" in text_of(result)
    # A weight that two layers share stays one leaf, or training would pull them apart.
    assert len(jax.tree.leaves(params)) == len(weights)
    x = expected = random.normal(size=(2, 3)).astype("f")
    for name in names:
        expected = np.tanh(expected @ weights[f"{name}.w"] + weights[f"{name}.b"])
    np.testing.assert_allclose(result.apply(params, {"x": x})[0], expected, atol=1e-5)


def test_unoptimized_source_keeps_fluids_names(converted, monkeypatch):
    monkeypatch.setenv("FLUIDJAX_OPTIMIZE", "0")
    steps, tolerance = recorded_steps("lenet")
    result = converted(MODELS / "lenet" / "model")
    params = result.load_params()
    np.testing.assert_equal(jax.device_get(params), result.load_weights())
    assert_same(result.apply(params, steps[0][0]), steps[0][1], tolerance)


def test_numbered_names_become_a_formula():
    columns = [["fc_0.w", "fc_6.w", "fc_12.w"], ["norm_1.b", "norm_3.b", "norm_5.b"]]
    template = Template(columns)
    assert list(map(template.spell, columns)) == ['f"fc_{6 * n}.w"', 'f"norm_{2 * n + 1}.b"']


def test_a_long_message_is_wrapped_and_unchanged():
    message = "{{ " + "some words and {x + 1} " * 9 + "and no field at all " * 6
    source = text.formatted(f'def say(x):\n    return repr(f"{message}")\n')
    assert max(map(len, source.splitlines())) <= text.WIDTH
    exec(source, names := {})
    assert names["say"](1) == repr("{ " + "some words and 2 " * 9 + "and no field at all " * 6)
