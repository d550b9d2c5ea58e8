import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fluidjax
from fluidjax import demo

DATA = np.load(demo.DATA)
FEED = {"image": DATA["test_images"][:32]}
STATISTICS = {f"batch_norm_{layer}.w_{which}" for layer in (0, 1) for which in (1, 2)}


@pytest.fixture(scope="module")
def model():
    return fluidjax.load(demo.MODEL)


def test_statistics_are_not_trainable(model):
    assert set(model.trainable_names) == model.params.keys() - STATISTICS


def test_training_mode_drops_by_key_and_measures_the_batch(model):
    runs = [model.apply_training(model.params, FEED, jax.random.key(seed)) for seed in (0, 0, 1)]
    (first, updates), (again, _), (other, _) = runs
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert updates.keys() == STATISTICS
    maps = jax.lax.conv(FEED["image"], model.params["conv2d_0.w_0"], (1, 1), "SAME")
    mean = 0.9 * model.params["batch_norm_0.w_1"] + 0.1 * maps.mean((0, 2, 3))
    np.testing.assert_allclose(updates["batch_norm_0.w_1"], mean, rtol=1e-5, atol=1e-7)
    [unchanged] = model.apply(model.params, FEED)
    np.testing.assert_allclose(unchanged, DATA["test_probabilities"][:32], atol=1e-5)


def test_optax_teaches_the_model_new_labels(model):
    labels, optimizer = (DATA["test_labels"][:32] + 1) % 10, optax.adam(1e-2)

    def loss(weights, key):
        [scores], _ = model.apply_training(model.params | weights, FEED, key)
        return -jnp.log(jnp.take_along_axis(scores, labels, 1) + 1e-9).mean()

    def step(carry, key):
        value, gradients = jax.value_and_grad(loss)(carry[0], key)
        updates, state = optimizer.update(gradients, carry[1])
        return (optax.apply_updates(carry[0], updates), state), value

    weights = {name: jnp.asarray(model.params[name]) for name in model.trainable_names}
    keys = jax.random.split(jax.random.key(0), 40)
    _, losses = jax.lax.scan(step, (weights, optimizer.init(weights)), keys)
    assert losses[0] > 5 and losses[-1] < 0.5


@pytest.mark.parametrize("layout", [None, "separate", "combined", "pdmodel"])
def test_save_replaces_the_given_parameters(model, tmp_path, layout):
    model.save(tmp_path / "tuned", {"fc_1.b_0": jnp.arange(10.0)}, layout)
    expected = model.params | {"fc_1.b_0": np.arange(10, dtype=np.float32)}
    jax.tree.map(np.testing.assert_array_equal, fluidjax.load(tmp_path / "tuned").params, expected)


def test_save_keeps_a_folder_combined_and_a_model_cut(tmp_path):
    cut = fluidjax.load(demo.MODEL, fetches=["pool2d_0.tmp_0"])
    cut.save(tmp_path, layout="combined")
    cut.save(tmp_path, {"batch_norm_0.b_0": np.ones(16)})
    saved = fluidjax.load(tmp_path)
    assert saved.fetch_names == ["pool2d_0.tmp_0"] and len(saved.params) == 5
    assert (saved.params["batch_norm_0.b_0"] == 1).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"typo": np.ones(1)}, "no parameter 'typo'"),
        ({"fc_1.b_0": np.ones(3)}, r"fc_1.b_0.*\[10\]"),
    ],
)
def test_save_refuses_what_does_not_fit(model, tmp_path, params, message):
    with pytest.raises(fluidjax.FluidError, match=message):
        model.save(tmp_path / "tuned", params)
    assert not (tmp_path / "tuned").exists()
