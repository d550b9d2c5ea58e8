"""`fluidjax.train` and `fluidjax.inspect`, called from Python."""

import re
import signal

import jax.numpy as jnp
import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError, Ragged, data
from tests.cli import networks
from tests.cli.networks import WEIGHT, assert_same_run, logged

X, Y = np.float32([[1, 2], [-1, 0.5]]), np.float32([[0, 1, 0], [1, 0, 0]])


@pytest.fixture(autouse=True)
def model(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    networks.save_linear("model")


def test_a_run_reports_its_steps_and_its_files():
    starts, records, values = [], [], {"x": jnp.asarray(X), "label": Y.tolist(), "notes": "any"}
    options = {"loss": "mse", "optimizer": "sgd", "learning_rate": 0.5}
    run = fluidjax.train(
        "model", values, "run", **options, on_start=starts.append, on_step=records.append
    )
    assert [(start.steps, start.total_steps, start.model) for start in starts] == [(0, 1, None)]
    error = X @ WEIGHT - Y
    assert run.loss == pytest.approx(np.mean(error**2))
    assert [record["loss"] for record in records] == logged("run") == [run.loss]
    tuned = fluidjax.load(run.model).params["w"]
    np.testing.assert_allclose(tuned, WEIGHT - 0.5 * X.T @ error / 3, atol=1e-6)


def test_ragged_values_a_file_and_a_feed_train_alike():
    networks.save_classifier("program")
    words, labels = networks.sentences(count=4)
    networks.save_sentences("data.npz", words, labels)
    networks.save_slots("slots", words, labels)
    networks.save_desc("desc")
    ragged = {"words": Ragged.from_sequences(words).padded(), "label": labels}
    for name, given in {"a": ragged, "b": "data.npz", "c": data.open_feed("desc", "slots")}.items():
        fluidjax.train("program", given, name, batch_size=4, shuffle=False)
        assert_same_run(name, "a")


def test_ctrl_c_reaches_the_caller_after_a_checkpoint():
    networks.save_classifier("program")
    networks.save_slots("slots", *networks.sentences(longest=1))
    networks.save_desc("desc", "MultiSlotInMemoryDataFeed")
    feed = data.open_feed("desc", "slots")

    def press(record):
        if record["step"] == 4:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match=r"step 4\. Carry on with resume=True"):
        fluidjax.train("program", feed, "run", epochs=2, on_step=press)
    fluidjax.train("program", feed, "run", epochs=2, resume=True)
    fluidjax.train("program", feed, "unbroken", epochs=2)
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": None}, "choose a `loss`"),
        ({"loss": "hinge"}, "loss='hinge' is no variable"),
        ({"optimizer": "lion"}, "'lion' is none of sgd,"),
        ({"freeze": "conv*"}, "freeze='conv*' matches none"),
        ({"batch_size": 0}, "`batch_size` must be at least 1, not 0"),
        ({"learning_rate": float("nan")}, "`learning_rate` must be at least 0"),
        ({"data": [X, Y]}, "not a list"),
        ({"data": {"image": X}}, "none of ['x', 'label'], only 'image'"),
        ({"output": "."}, "Choose another `output`"),
    ],
)
def test_messages_name_arguments_and_no_flags(options, message):
    options = {"data": {"x": X, "label": Y}, "output": "run", "loss": "mse", **options}
    with pytest.raises(FluidError, match=re.escape(message)) as caught:
        fluidjax.train("model", **options)
    assert "--" not in str(caught.value)


def test_the_report_can_stop_at_a_variable():
    report = fluidjax.inspect("model", fetches="fc_0.tmp_0", inputs={"x": X})
    assert [fetch["name"] for fetch in report["fetches"]] == ["fc_0.tmp_0"]
    assert [(s["first_op"], s["ops"]) for s in report["segments"]] == [("mul", 1)]
    assert report["provisional"] is None
