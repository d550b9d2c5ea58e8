"""Small programs and data for the commands to work on, written into the working directory."""

import contextlib
import json
from pathlib import Path

import numpy as np

from fluidjax import fluid
from fluidjax.formats.checkpoints import read_checkpoint
from fluidjax.formats.models import write_model

WEIGHT = np.float32([[0.5, -1, 0.25], [2, 0.5, -0.75]])
WORDS = 20
DESC = """name: "{feed}" batch_size: 4 {extra}
multi_slot_desc {{
  slots {{ name: "words" type: "uint64" is_used: true }}
  slots {{ name: "label" type: "uint64" is_used: true is_dense: true }}
}}"""


@contextlib.contextmanager
def building():
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        yield main, startup


def save_linear(path, act=None):
    """`act(x @ WEIGHT)`, as an inference model."""
    with building() as (main, _):
        y = fluid.layers.fc(fluid.data("x", [None, 2]), 3, param_attr="w", bias_attr=False, act=act)
        y = fluid.layers.scale(y, 1.0)
    main.set_interface(["x"], [y.name])
    write_model(path, main.to_proto(), {"w": WEIGHT})


def save_regression(folder, through=lambda y: y):
    """A training program that reads for itself, starts `w` at zero, and has a momentum."""
    with building() as (main, startup):
        x, label = fluid.data("x", [None, 2]), fluid.data("label", [None, 3])
        fluid.io.DataLoader.from_generator([x, label], capacity=1, iterable=False)
        zeros = fluid.ParamAttr("w", fluid.initializer.Constant(0))
        y = through(fluid.layers.fc(x, 3, param_attr=zeros, bias_attr=False))
        fluid.optimizer.Momentum(0.1, 0.9).minimize(fluid.layers.mse_loss(y, label))
    save_programs(folder, main, startup)


def save_programs(folder, main, startup):
    Path(folder).mkdir()
    Path(folder, "main_program").write_bytes(main.serialize_to_string())
    Path(folder, "startup_program").write_bytes(startup.serialize_to_string())


def save_classifier(folder):
    """A training program over sequences of words, with dropout. Returns its scores' name."""
    with building() as (main, startup):
        words = fluid.data("words", [None, 1], "int64", lod_level=1)
        pooled = fluid.layers.sequence_pool(fluid.layers.embedding(words, [WORDS, 4]), "sum")
        scores = fluid.layers.fc(fluid.layers.dropout(pooled, 0.5), 2, bias_attr=False)
        label = fluid.data("label", [None, 1], "int64")
        loss = fluid.layers.mean(fluid.layers.softmax_with_cross_entropy(scores, label))
        fluid.optimizer.Momentum(0.1, 0.9).minimize(loss)
    save_programs(folder, main, startup)
    return scores.name


def sentences(count=12, longest=3):
    random = np.random.default_rng(0)
    words = [random.integers(1, WORDS, n) for n in random.integers(1, longest + 1, count)]
    return words, random.integers(0, 2, count)


def save_sentences(path, words, labels):
    lengths = {"words.lengths": [len(each) for each in words]}
    np.savez(path, words=np.concatenate(words), label=labels, **lengths)


def save_slots(path, words, labels):
    lines = (
        f"{len(each)} {' '.join(map(str, each))} 1 {label}\n"
        for each, label in zip(words, labels, strict=True)
    )
    Path(path).write_text("".join(lines))


def save_desc(path, feed="MultiSlotDataFeed", extra=""):
    Path(path).write_text(DESC.format(feed=feed, extra=extra))


def logged(folder, key="loss"):
    return [json.loads(line)[key] for line in Path(folder, "log.jsonl").read_text().splitlines()]


def checkpoints(folder):
    return sorted(path.name for path in Path(folder, "checkpoints").iterdir())


def last_values(folder):
    return read_checkpoint(Path(folder, "checkpoints", checkpoints(folder)[-1])).values


def assert_same_run(folder, other):
    assert logged(folder) == logged(other)
    assert checkpoints(folder)[-1] == checkpoints(other)[-1]
    values, expected = (
        {name: value.tobytes() for name, value in last_values(each).items()}
        for each in (folder, other)
    )
    assert expected and values == expected
