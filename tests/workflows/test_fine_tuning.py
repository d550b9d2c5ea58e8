"""Fine-tuning changes what it should, by the loss that was meant."""

import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError, fluid
from fluidjax.fluid import layers
from fluidjax_converters import convert
from tests.cli import networks

EXPORT = Path(__file__).parents[1] / "fixtures" / "frozen_export"
HEAD = ["linear_1.b_0", "linear_1.w_0"]
X = np.random.default_rng(0).normal(1, 2, (6, 4)).astype("f")
CLASSES = np.array([0, 1, 2, 2, 1, 0])
WEIGHT = np.linspace(-1, 1, 12, dtype="f").reshape(4, 3) ** 3
Z = X @ WEIGHT


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def save(build):
    with networks.building() as (main, startup), fluid.scope_guard(fluid.Scope()):
        y = build(fluid.data("x", [None, 4]))
        fluid.Executor().run(startup)
        fluid.io.save_inference_model("model", ["x"], [y], fluid.Executor(), main)


def train(model="model", labels=CLASSES, **options):
    options = {"loss": "cross-entropy", **options}
    return fluidjax.train(model, {"x": X, "label": labels}, "run", **options)


def changed(model, run):
    before, after = fluidjax.load(model).params, fluidjax.load(run.model).params
    return sorted(name for name in before if (before[name] != after[name]).any())


def head(x):
    weight = fluid.ParamAttr("w", fluid.initializer.NumpyArrayInitializer(WEIGHT))
    return layers.fc(x, 3, param_attr=weight, bias_attr=False)


def normalised(x):
    names = {"moving_mean_name": "mean", "moving_variance_name": "variance"}
    return head(layers.batch_norm(x, param_attr="norm.scale", bias_attr="norm.shift", **names))


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


def cross_entropy(probabilities):
    return -np.log(probabilities[range(6), CLASSES]).mean()


@pytest.mark.parametrize(
    ("freeze", "expected", "normal"),
    [
        (["norm.*"], ["w"], X / np.sqrt(1 + 1e-5)),
        (["mean"], ["norm.scale", "norm.shift", "w"], X / np.sqrt(1 + 1e-5)),
        (["norm.scale"], ["mean", "norm.shift", "variance", "w"], (X - X.mean(0)) / X.std(0)),
    ],
)
def test_a_frozen_batch_norm_keeps_and_uses_its_statistics(freeze, expected, normal):
    save(normalised)
    run = train(freeze=freeze)
    assert changed("model", run) == expected
    assert run.loss == pytest.approx(cross_entropy(softmax(normal @ WEIGHT)), rel=1e-4)


def test_statistics_move_towards_the_batchs():
    save(normalised)
    mean = fluidjax.load(train(freeze="w").model).params["mean"]
    np.testing.assert_allclose(mean, 0.1 * X.mean(0), rtol=1e-5)


def test_an_exports_buffers_and_frozen_weights_stay():
    assert sorted(fluidjax.load(EXPORT).trainable_names) == HEAD
    run = train(EXPORT)
    assert changed(EXPORT, run) == HEAD
    assert (run.model / "m.pdiparams.info").read_bytes() == (
        EXPORT / "m.pdiparams.info"
    ).read_bytes()


@pytest.mark.parametrize("layout", ["separate", "combined", "pdmodel"])
def test_what_is_frozen_is_saved_again(layout):
    archive = shutil.make_archive("export", "zip", EXPORT)
    fluidjax.load(archive).save("saved", layout=layout)
    convert("saved", "fluid", "converted", layout=layout, check=False)
    assert sorted(fluidjax.load("converted").trainable_names) == HEAD


def test_a_batch_norm_that_was_exported_frozen_stays_so():
    save(normalised)
    info = {
        n: {"trainable": n == "w", "stop_gradient": n != "w"} for n in fluidjax.load("model").params
    }
    Path("model/__params__.info").write_bytes(pickle.dumps(info, 2))
    model = fluidjax.load("model")
    [scores], statistics = model.apply_training(model.params, {"x": X}, jax.random.key(0))
    np.testing.assert_allclose(scores, Z, rtol=1e-4)
    assert not np.any(statistics.get("mean", 0))
    save(normalised)  # another model, of which the file says nothing
    assert len(fluidjax.load("model").trainable_names) == 3


@pytest.mark.parametrize("content", [b"", pickle.dumps([1]), b"cos\nmkdir\n(S'ran'\ntR."])
def test_a_bad_info_file_stops_training_but_not_inference(content):
    (shutil.copytree(EXPORT, Path("copy")) / "m.pdiparams.info").write_bytes(content)
    model = fluidjax.load("copy")
    np.testing.assert_array_equal(model.run({"x": X}), fluidjax.load(EXPORT).run({"x": X}))
    for use in (lambda: model.trainable_names, lambda: model.save("saved"), lambda: train("copy")):
        with pytest.raises(FluidError, match=r"cannot tell from m\.pdiparams\.info"):
            use()
    assert not Path("ran").exists() and not Path("saved").exists()


def by_hand(z):
    return layers.exp(z) / layers.reduce_sum(layers.exp(z), 1, keep_dim=True)


def weighted(z):
    share = layers.create_parameter(
        [1, 1], "float32", default_initializer=fluid.initializer.Constant(1)
    )
    return layers.softmax(z) * layers.reshape(share, [1])


def in_a_branch(z):
    is_true = layers.fill_constant([1], "bool", True)
    return layers.cond(is_true, lambda: layers.softmax(z), lambda: layers.softmax(z * 2))


PROBABILITIES = {
    "mean": (
        lambda z: (layers.softmax(z) + layers.softmax(z * 2)) * 0.5,
        (softmax(Z) + softmax(2 * Z)) / 2,
    ),
    "clipped": (lambda z: layers.clip(layers.softmax(z), 1e-9, 1.0), softmax(Z)),
    "by hand": (by_hand, softmax(Z)),
    "squares": (lambda z: z * z / layers.reduce_sum(z * z, 1, True), Z**2 / (Z**2).sum(1)[:, None]),
    "weighted": (weighted, softmax(Z)),
    "branch": (in_a_branch, softmax(Z)),
}


@pytest.mark.parametrize("name", PROBABILITIES)
def test_probabilities_are_never_taken_for_logits(name):
    finish, expected = PROBABILITIES[name]
    save(lambda x: finish(head(x)))
    with pytest.raises(FluidError, match=r"made from probabilities.*from_logits=False"):
        train()
    assert train(from_logits=False).loss == pytest.approx(cross_entropy(expected), rel=1e-4)


def test_nor_are_the_chances_of_a_sigmoid():
    save(lambda x: layers.sigmoid(head(x)) * 0.5)
    options = {"labels": np.ones((6, 3)), "loss": "binary-cross-entropy"}
    with pytest.raises(FluidError, match="made from probabilities"):
        train(**options)
    expected = -np.log(0.5 / (1 + np.exp(-Z))).mean()
    assert train(**options, from_logits=False).loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("build", "logits"),
    [
        (lambda x: head(layers.softmax(x)), softmax(X) @ WEIGHT),
        (lambda x: (z := head(x)) * layers.sigmoid(z), Z / (1 + np.exp(-Z))),
        (lambda x: layers.log(layers.softmax(head(x))), Z),
    ],
)
def test_logits_are_recognised_after_a_layer_a_gate_or_a_logarithm(build, logits):
    save(build)
    assert train().loss == pytest.approx(cross_entropy(softmax(logits)), rel=1e-4)
