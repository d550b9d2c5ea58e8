"""Programs that run on kernels, against the same programs with no optimisation on XLA."""

import numpy as np
import pytest

import fluidjax
from fluidjax import Ragged, fluid
from fluidjax.fluid import layers
from fluidjax.native.launch import Plan
from fluidjax.runtime.executor import Executor
from tests.programs import program


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def weights(*shape):
    return layers.create_parameter(
        shape, "float32", default_initializer=fluid.initializer.Uniform(0.5, 1.5)
    )


def compare(main, feeds, fetches, monkeypatch, tolerance=1e-5):
    """Returns the types of the ops that ran."""
    Executor().run(fluid.default_startup_program())
    executor = Executor()
    with monkeypatch.context() as plainly:
        plainly.setenv("FLUIDJAX_OPTIMIZE", "0")
        plainly.setenv("FLUIDJAX_TIER", "xla")
        reference = Executor()
    for feed in feeds:
        runs = (x.run(main, feed, fetches, return_numpy=False) for x in (executor, reference))
        for actual, expected in zip(*runs, strict=True):
            assert actual.lod() == expected.lod()
            scale = np.nanmax(np.abs(expected), initial=1)
            np.testing.assert_allclose(
                actual, expected, rtol=0, atol=tolerance * scale, strict=True
            )
    ((_, executables),) = executor._prepared.values()
    (executable,) = executables.values()
    return [op.type for segment in executable.segments for op in segment.ops]


def block(x, channels, size, act, **settings):
    y = layers.conv2d(x, channels, size, padding=size // 2, use_cudnn=False, **settings)
    return layers.batch_norm(y, act, is_test=True, param_attr=fluid.initializer.Uniform(-1, 1))


@pytest.mark.covers("pack_weights fused_layer fused_layer_added")
def test_a_fused_network_gives_the_plain_ops_answers(fresh, tier, monkeypatch):
    x = block(fluid.data("x", [None, 3, None, None]), 50, 5, "relu6", stride=2)
    x = layers.relu(x + block(x, 50, 3, None))
    x = layers.hard_swish(block(x, 50, 5, None, groups=50, dilation=[1, 2]) * weights(1))
    x = layers.swish(
        layers.elementwise_mul(weights(50, 1, 1), block(x, 50, 3, None, groups=2)) - 0.5
    )
    pooled = layers.pool2d(x, pool_type="avg", global_pooling=True)
    x = layers.leaky_relu(block(pooled, 50, 1, None) + x, 0.1)
    y = layers.dropout(layers.fc(layers.reduce_mean(x, [2, 3]), 70), 0.25, is_test=True)
    feeds = [{"x": normal(*shape)} for shape in [(2, 3, 37, 30), (0, 3, 12, 12)]]
    types = compare(fresh, feeds, [x, layers.gelu(y)], monkeypatch)
    assert sum(type.startswith("fused_layer") for type in types) == 6
    assert not {"relu", "relu6", "swish", "gelu", "elementwise_add", "dropout"} & set(types)


def test_a_value_that_is_fetched_or_read_twice_survives_fusion(fresh, monkeypatch):
    a = layers.fc(fluid.data("x", [None, 40], lod_level=1), 40)
    b = layers.fc(layers.relu(a), 40)
    feed = {"x": Ragged.from_lengths(normal(9, 40), [2, 0, 7])}
    compare(fresh, [feed], [a, layers.sigmoid(b) + b, layers.fc(b, 40) + a], monkeypatch)


def test_edited_weights_are_packed_again(tier):
    w, x = normal(40, 50), normal(3, 40)
    source = program(("mul", "X=x Y=w", "Out=y"), persistable="w", w=w, x=x)
    model = fluidjax.Model(source, {"w": w}, ["x"], ["y"], "cpu")
    for factor in 1, 2:
        model.params["w"] = factor * w
        np.testing.assert_allclose(model.run({"x": x})[0], factor * x @ w, atol=1e-4)


def sequences(width):
    lengths = [5, 0, 1, 9, 3], [4], [*[1, 2] * 260]
    return [
        {"x": Ragged.from_lengths(normal(sum(n), width), n), "h": normal(len(n), 19)}
        for n in lengths
    ]


@pytest.mark.parametrize(("peepholes", "reverse"), [(True, False), (False, True)])
def test_an_lstm_gives_the_plain_ops_answers_and_gradients(
    fresh, tier, monkeypatch, peepholes, reverse
):
    x, h = fluid.data("x", [None, 76], lod_level=1), fluid.data("h", [None, 19])
    x.stop_gradient = h.stop_gradient = False
    bias = fluid.initializer.Normal()
    y, c = layers.dynamic_lstm(
        x, 76, h, h * 0.5, bias_attr=bias, use_peepholes=peepholes, is_reverse=reverse
    )
    gradients = fluid.gradients(
        layers.reduce_sum(layers.square(y)), [x, h, *fresh.all_parameters()]
    )
    compare(fresh, sequences(76)[:: 2 if reverse else 3], [y, c, *gradients], monkeypatch)


def test_grus_and_viterbi_gives_the_plain_ops_answers(fresh, tier, monkeypatch):
    x, h = fluid.data("x", [None, 57], lod_level=1), fluid.data("h", [None, 19])
    first = layers.dynamic_gru(x, 19, h_0=h, bias_attr=fluid.initializer.Normal())
    second = layers.dynamic_gru(x, 19, is_reverse=True, origin_mode=True)
    tags = layers.crf_decoding(x, fluid.ParamAttr(weights(59, 57).name))
    compare(fresh, sequences(57)[:2], [first, second, tags], monkeypatch)


@pytest.mark.parametrize(("mode", "gates", "states"), [("LSTM", 4, "h,c"), ("GRU", 3, "h")])
def test_stacked_layers_gives_the_plain_ops_answers(fresh, monkeypatch, mode, gates, states):
    shapes = [(gates * 17, 6), (gates * 17, 17)] * 2 + [(gates * 17,)] * 4
    feed = {f"w{i}": normal(i + 1, *shape)[0] / 3 for i, shape in enumerate(shapes)}
    slots = f"Input=x PreState={states} WeightList={','.join(feed)} SequenceLength=n"
    feed |= {
        "x": normal(7, 3, 6),
        "n": np.int32([7, 2, 5]),
        **dict.fromkeys(states[::2], normal(2, 3, 17)),
    }
    finals = [f"last_{name}" for name in states[::2]]
    outputs = f"Out=y State={','.join(finals)}"
    source = program(("rnn", slots, outputs, {"mode": mode, "is_bidirec": True}), **feed)
    compare(source, [feed], ["y", *finals], monkeypatch)


def test_the_predictor_keeps_to_its_threads(fresh, tier, tmp_path, monkeypatch):
    y = layers.fc(fluid.data("x", [None, 300]), 300)
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], executor)
    (config := fluid.core.AnalysisConfig(str(tmp_path))).set_cpu_math_library_num_threads(1)
    headers, header = [], Plan.header
    monkeypatch.setattr(Plan, "header", lambda plan: headers.append(header(plan)) or headers[-1])
    fluid.core.create_paddle_predictor(config).run([fluid.core.PaddleTensor(normal(300, 300))])
    assert {np.frombuffer(fields, np.int64)[0] for fields in headers} == {1}
