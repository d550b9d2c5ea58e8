"""A result always says which image a detection belongs to."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from fluidjax import fluid, load
from fluidjax.errors import FeedError
from fluidjax.formats.arrays import write_npz
from fluidjax.formats.models import write_model
from fluidjax.runtime.detections import count_images
from tests.cli import networks
from tests.converters.conftest import converted  # noqa: F401
from tests.programs import MODELS, recorded_steps

# Two boxes that lie apart, so each is kept if its score passes the threshold.
BOXES = np.float32([[0, 0, 1, 1], [2, 2, 3, 3]])
COUNTS = [2, 0, 0, 1]
NMS = {"score_threshold": 0.5, "nms_top_k": 9, "keep_top_k": 9, "background_label": -1}


def save_images(counts):
    scores = np.float32([[[0.9] * count + [0.1] * (2 - count)] for count in counts])
    np.savez("in.npz", boxes=np.stack([BOXES] * len(counts)), scores=scores)


def save_detector(type, **outputs):
    with networks.building() as (main, _):
        inputs = {"BBoxes": fluid.data("boxes", [None, 2, 4])}
        inputs["Scores"] = fluid.data("scores", [None, 1, 2])
        block = main.global_block()
        slots = {slot: block.create_var(name=name) for slot, name in outputs.items()}
        block.append_op(type, inputs, slots, NMS)
        fluid.layers.assign(slots["Out"], block.create_var(name="found"))
    main.set_interface(["boxes", "scores"], ["found"])
    proto = main.to_proto()
    proto.version.version = 2_004_000  # the first release whose boxes have no LoD
    write_model("model", proto, {})


@pytest.mark.parametrize("counts", [COUNTS, [0, 0, 0]])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_lod_has_a_sequence_for_each_image(fluidjax, counts, size):
    save_detector("multiclass_nms", Out="kept")
    save_images(counts)
    [found] = fluidjax("run", "model", "in.npz", "--batch-size", size, "--json").json()["outputs"]
    assert np.diff(found["lod"][0]).tolist() == counts and found["shape"] == [sum(counts), 6]


def test_a_detector_gets_one_random_image(fluidjax):
    save_detector("multiclass_nms3", Out="kept", Index="index", NmsRoisNum="counts")
    [_, counts] = fluidjax(
        "run", "model", "--random", "--fetch", "found", "--fetch", "counts", "--json"
    ).json()["outputs"]
    assert counts["shape"] == [1]


def test_a_npy_takes_the_boxes_of_one_image_only(fluidjax):
    save_detector("multiclass_nms", Out="kept")
    save_images(COUNTS)
    assert "Use a .npz" in fluidjax("run", "model", "in.npz", "-o", "out.npy", status=1).err
    assert not Path("out.npy").exists()
    save_images([2])
    fluidjax("run", "model", "in.npz", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy")[:, 2:], BOXES)


def test_plain_rows_need_their_counts_or_a_batch_of_one(fluidjax):
    save_detector("multiclass_nms3", Out="kept", Index="index", NmsRoisNum="counts")
    save_images(COUNTS)
    command = "run", "model", "in.npz", "--json"
    assert "add --fetch counts, or run with --batch-size 1" in fluidjax(*command, status=1).err
    [found] = fluidjax(*command, "--batch-size=1").json()["outputs"]
    assert np.diff(found["lod"][0]).tolist() == COUNTS
    for size in (1, 3):
        both = "--fetch=found", "--fetch=counts", f"--batch-size={size}"
        found, counts = fluidjax(*command, *both).json()["outputs"]
        assert counts["values"] == COUNTS and found["shape"] == [3, 6]


def test_a_two_stage_detector_of_fluid_gives_what_fluid_does(fluidjax):
    [(feed, expected), *_], tolerance = recorded_steps("faster_rcnn")
    write_npz("in.npz", {name: np.concatenate([x, x]) for name, x in feed.items()})
    outputs = fluidjax("run", MODELS / "faster_rcnn", "in.npz", "--json").json()["outputs"]
    boxes = expected[0].values
    assert outputs[0]["lod"] == [[0, len(boxes), 2 * len(boxes)]]
    np.testing.assert_allclose(outputs[0]["values"], np.concatenate([boxes, boxes]), **tolerance)


def test_a_model_gives_the_lod_with_the_rows(fluidjax):
    save_detector("multiclass_nms", Out="kept")
    save_images(COUNTS)
    (found,) = load("model").run(dict(np.load("in.npz")))
    assert found.lod() == [[0, 2, 2, 2, 3]] and found.shape == (3, 6)
    assert type(found * 2) is np.ndarray and found[1:].lod() == []


def test_plain_rows_need_their_counts_in_python_too(fluidjax, converted):  # noqa: F811
    save_detector("multiclass_nms3", Out="kept", Index="index", NmsRoisNum="counts")
    save_images(COUNTS)
    feed, model, source = dict(np.load("in.npz")), load("model"), converted("model")
    for run in model.run, partial(model.apply, {}), partial(source.apply, {}):
        with pytest.raises((FeedError, source.ops.FeedError), match="which of the 4 images"):
            run(feed)
        assert run({name: x[:1] for name, x in feed.items()})[0].shape == (2, 6)
    both = ["found", "counts"]
    assert load("model", fetches=both).run(feed)[1].tolist() == COUNTS
    assert converted("model", fetches=both).apply({}, feed)[1].tolist() == COUNTS


def test_fed_boxes_do_not_count_as_images():
    assert count_images({"image": np.zeros((1, 3, 8, 8)), "boxes": np.zeros((6, 4))}) == 1
