import concurrent.futures
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import demo
from tests.programs import MODELS, recorded_steps

NAMES = sorted(folder.name for folder in MODELS.iterdir())


def load(name, **options):
    return fluidjax.load(MODELS / name / "model", **options)


def assert_recorded(model, steps, tolerance):
    for feed, expected in steps:
        for got, want in zip(model.run(feed, return_numpy=False), expected, strict=True):
            ragged = isinstance(want, fluidjax.Ragged)
            assert got.lod() == (want.lod() if ragged else [])
            want = want.values if ragged else want
            np.testing.assert_allclose(np.array(got), want, strict=True, **tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_gives_paddles_answers(name):
    assert_recorded(load(name), *recorded_steps(name))


@pytest.mark.parametrize("name", ["unet", "v2_mobilenet_v3"])
def test_gives_them_with_the_passes_off(name, monkeypatch):
    monkeypatch.setenv("FLUIDJAX_OPTIMIZE", "0")
    assert_recorded(load(name), *recorded_steps(name))


@pytest.mark.parametrize("name", ["lenet", "v2_bert"])
def test_apply_works_under_jit_vmap_and_grad(name):
    model, ([(feed, expected), *_], tolerance) = load(name), recorded_steps(name)
    np.testing.assert_allclose(
        jax.jit(model.apply)(model.params, feed)[0], expected[0], **tolerance
    )

    singles = {key: value[:, None] for key, value in feed.items()}
    mapped = jax.vmap(model.apply, (None, 0))(model.params, singles)[0]
    np.testing.assert_allclose(mapped[:, 0], expected[0], **tolerance)

    @jax.jit
    def loss(params):
        return model.apply(params, feed)[0].ravel()[0]

    gradient = jax.grad(loss)(model.params)
    norm = np.sqrt(sum(np.sum(np.square(g)) for g in gradient.values()))
    up, down = (
        loss({key: x + step * gradient[key] / norm for key, x in model.params.items()})
        for step in (1e-3, -1e-3)
    )
    np.testing.assert_allclose((up - down) / 2e-3, norm, rtol=2e-2)


@pytest.mark.parametrize("name", ["bigru_crf", "dynamic_rnn_tagger"])
def test_apply_takes_ragged_input_under_jit(name):
    model, ([(feed, expected), *_], tolerance) = load(name), recorded_steps(name)
    padded = jax.tree.map(
        lambda x: x.padded() if isinstance(x, fluidjax.Ragged) else x,
        feed,
        is_leaf=lambda x: isinstance(x, fluidjax.Ragged),
    )
    got = jax.jit(model.apply)(model.params, padded)[0].trimmed()
    assert got.lod() == expected[0].lod()
    np.testing.assert_allclose(got.values, expected[0].values, **tolerance)


def test_a_host_op_under_the_callers_jit_is_named():
    model, ([(feed, _), *_], _) = load("ssd"), recorded_steps("ssd")
    with pytest.raises(fluidjax.FluidError, match="multiclass_nms"):
        jax.jit(model.apply)(model.params, feed)


def test_apply_refuses_integers_that_it_would_truncate():
    model, ([(feed, _), *_], _) = load("v2_bert"), recorded_steps("v2_bert")
    name = next(key for key, value in feed.items() if value.dtype == np.int64)
    with pytest.raises(fluidjax.FluidError, match=f"{name}.*32 bits"):
        model.apply(model.params, feed | {name: feed[name] + 2**32})


def test_an_id_out_of_range_raises_or_poisons():
    model, ([(feed, _), *_], _) = load("v2_bert"), recorded_steps("v2_bert")
    bad = {key: x + 70_000 if x.dtype == np.int64 else x for key, x in feed.items()}
    for run in model.run, lambda feed: model.apply(model.params, feed):
        with pytest.raises(fluidjax.FluidError, match=r"lookup_table_v2.* 70\d\d\d is outside"):
            run(bad)
    assert np.isnan(jax.jit(model.apply)(model.params, bad)[0]).all()


@pytest.fixture(scope="module")
def lenet():
    [(feed, expected), *_], tolerance = recorded_steps("lenet")
    return load("lenet"), *feed, *feed.values(), expected[0], tolerance


def test_harmless_differences_in_a_feed(lenet):
    model, name, image, expected, tolerance = lenet
    for same in image.astype("float64"), image.tolist(), np.asfortranarray(image):
        np.testing.assert_allclose(model.run({name: same})[0], expected, strict=True, **tolerance)


def test_a_wrong_feed_is_named(lenet):
    model, name, image, *_ = lenet
    for feed, cause in [
        ({"typo": image}, "no input 'typo'"),
        ({name: image[0]}, f"{name}.* 4 dimensions"),
        ({name: image.astype("uint8")}, f"{name}.*float32.*uint8"),
        ({name: "image.png"}, f"{name}.*float32"),
        ({name: np.tile(image, (1, 1, 2, 2))}, rf"{name}.* takes the shape \[-1, 1, 28, 28\]"),
    ]:
        with pytest.raises(fluidjax.FluidError, match=cause):
            model.run(feed)


def test_any_variable_can_be_fetched_or_fed(lenet):
    model, name, image, expected, tolerance = lenet
    middle = next(op for op in model.program.global_block().ops if op.type == "pool2d")
    (pooled,) = middle.output_arg_names
    (features,) = load("lenet", fetches=[pooled]).run({name: image})
    tail = load("lenet", feeds=[pooled])
    np.testing.assert_allclose(tail.run({pooled: features})[0], expected, **tolerance)


def test_a_replaced_parameter_takes_effect(lenet):
    _, name, image, *_ = lenet
    model = load("lenet")
    model.run({name: image})
    model.params.update({key: np.zeros_like(value) for key, value in model.params.items()})
    np.testing.assert_allclose(model.run({name: image})[0], 0.1)


@pytest.mark.parametrize("name", ["bigru_crf", "v2_masked_select_nonzero"])
def test_eight_threads_share_a_model(name):
    model, (steps, tolerance) = load(name), recorded_steps(name)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(assert_recorded, model, steps * 5, tolerance) for _ in range(8)]
    assert [run.result() for run in runs] == [None] * 8


def test_importing_changes_no_jax_setting():
    code = (
        "import jax; before = dict(jax.config.values); import fluidjax.fluid; "
        "assert all(jax.config.values[key] == value for key, value in before.items())"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("name", ["lenet", "v2_bert"])
def test_bfloat16_is_close_but_not_the_same(name):
    [(feed, [expected, *_]), *_], _ = recorded_steps(name)
    got = load(name, precision="bfloat16").run(feed)[0]
    assert got.dtype == np.float32
    assert 1e-5 < np.abs(got - expected).max() / np.abs(expected).max() < 5e-2


def check_saved_models():
    for name in NAMES:
        steps, tolerance = recorded_steps(name)
        assert_recorded(load(name), steps[:1], tolerance)  # Each further shape compiles again.
    with np.load(demo.DATA) as digits:
        steps = [({"image": digits["test_images"]}, [digits["test_probabilities"]])]
    assert_recorded(fluidjax.load(demo.MODEL), steps, {"rtol": 1e-4, "atol": 1e-6})


def test_gives_paddles_answers_with_the_compiler_settings_that_users_get():
    """The other tests run without LLVM's optimisations, and XLA reads its flags only once."""
    environment = {key: value for key, value in os.environ.items() if key != "XLA_FLAGS"}
    code = "from tests.runtime.test_model import check_saved_models; check_saved_models()"
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=environment | {"FLUIDJAX_TIER": "xla"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
