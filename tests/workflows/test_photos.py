"""`fluidjax run` and `fluidjax.predict` on images."""

import csv
import json
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fluidjax as library
from fluidjax import fluid
from fluidjax.workflows.inputs import images
from tests.cli.networks import save_linear
from tests.workflows.photos import (
    COLOURS,
    PLAIN,
    PLAIN_FLAGS,
    by_colour,
    pixels,
    save_image,
    save_model,
)

WINNER = np.e / (np.e + 2)
RUN = "run", "model", "photos", "--size", 4, *PLAIN_FLAGS


@pytest.fixture
def photos(fluidjax):
    save_model(by_colour, files={"label_list.txt": "0 red\n1 green\n2 blue\n"})
    return [save_image(f"photos/{name}.png", COLOURS[name]) for name in sorted(COLOURS)]


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_photo_gets_its_best_classes(fluidjax, photos):
    assert fluidjax(*RUN, "--top", 1).out.splitlines() == [
        f"{path}: {Path(path).stem} {WINNER:.3f}" for path in photos
    ]
    first = json.loads(fluidjax(*RUN, "--json").out.splitlines()[0])
    assert first["classes"][0] == {"class": 2, "label": "blue", "score": pytest.approx(WINNER)}
    fluidjax(*RUN, "-o", "out.npy")
    assert np.load("out.npy").argmax(1).tolist() == [2, 1, 0]


def test_arrays_get_their_winner_too(fluidjax):
    save_linear("model", "softmax")
    np.save("x.npy", np.float32([[0, 1]]))
    assert "row 1: class 0 0.777" in fluidjax("run", "model", "x.npy").out
    assert "no use for arrays" in fluidjax("run", "model", "x.npy", *RUN[3:], status=1).err


def test_python_takes_paths_files_pillow_images_and_pixels(photos):
    with open(photos[0], "rb") as file:
        inputs = [photos[2], file, Image.new("RGB", (3, 9), "lime"), pixels(photos[2])]
        got = list(library.predict("model", inputs, size="keep", **PLAIN))
    assert [record["classes"][0]["label"] for record in got] == ["red", "blue", "green", "red"]


def test_names_and_labels_stay_text_in_a_csv(fluidjax, photos):
    Path("names").write_text('=1+1\n007\n@a,"b"\n')
    names = [
        save_image(f"{x}.png", COLOURS[c])
        for x, c in zip(["=A1", "é\n,", "+"], COLOURS, strict=True)
    ]
    fluidjax("run", "model", *names, *RUN[3:], "--labels", "names", "-o", "out.csv")
    assert [(row["file"], row["label"]) for row in rows("out.csv")] == [
        ("'=A1.png", "'=1+1"),
        ("é\n,.png", "007"),
        ("'+.png", '\'@a,"b"'),
    ]
    assert '"007"' in Path("out.csv").read_text("utf-8")


def test_labels_must_fit_the_classes(fluidjax, photos):
    Path("model/label_list.txt").write_text("a\nb\n")
    assert "label_list.txt names 2 classes, but the model has 3" in fluidjax(*RUN, status=1).err


@pytest.mark.parametrize("name", ["z.jpg", "z.heic", "z.png"])
def test_a_bad_image_is_named_and_nothing_is_left(fluidjax, photos, name):
    whole = Path(save_image("whole.png", "red", (99, 99))).read_bytes()
    Path("photos", name).write_bytes(whole[:60] if name == "z.png" else b"no image")
    for more in [], ["-o", "out.csv", "--draw", "drawn"]:
        done = fluidjax(*RUN, "--batch-size", 1, *more, status=1)
        assert f"photos/{name}" in done.err and done.out == ""
    assert sorted(path.name for path in Path().iterdir()) == ["model", "photos", "whole.png"]


def test_a_skipped_image_keeps_its_line(fluidjax, photos):
    Path("photos/a.jpg").touch()
    with pytest.warns(UserWarning, match="skipped photos/a.jpg"):
        assert "Skipped 1 of 4" in fluidjax(*RUN, "--skip-bad", "-o", "out.csv").err
    got = rows("out.csv")
    assert [row["label"] for row in got] == ["", "blue", "green", "red"]
    assert [bool(row["error"]) for row in got] == [True, False, False, False]


def test_nothing_is_replaced_unasked_and_never_an_input(fluidjax, photos):
    Path("out.csv").write_text("mine")
    assert "already exists" in fluidjax(*RUN, "-o", "out.csv", status=1).err
    assert "holds the images" in fluidjax(*RUN, "--draw", "photos", "--force", status=1).err
    assert Path("out.csv").read_text() == "mine" and pixels(photos[0]).shape == (6, 8, 3)


def test_images_are_decoded_while_the_model_runs_but_only_a_few_ahead(photos, monkeypatch):
    decoded, ahead, decode = [], threading.Event(), images.decode

    def counting(source, **options):
        decoded.append(source)
        if len(decoded) >= 3:
            ahead.set()
        return decode(source, **options)

    model = library.load("model")
    run = model.run
    monkeypatch.setattr(images, "decode", counting)
    monkeypatch.setattr(model, "run", lambda *a, **k: ahead.wait(60) and run(*a, **k))
    many = [pixels(photos[0])] * 500
    records = iter(library.predict(model, many, batch_size=1, size=4, **PLAIN))
    assert next(records)["classes"][0]["label"] == "blue"
    records.close()
    assert 3 <= len(decoded) < 30


def detector(boxes, normalized):
    """Finds the first box as sure as the image is red, and the second as it is green."""

    def build(image):
        layers = fluid.layers
        colours = layers.slice(layers.reduce_mean(image, [2, 3]), [1], [0], [2])
        scores = layers.expand(layers.unsqueeze(colours, [1]), [1, 2, 1])
        corners = layers.unsqueeze(colours, [2]) * 0
        corners = layers.elementwise_add(
            layers.expand(corners, [1, 1, 4]), layers.assign(np.float32(boxes)), axis=1
        )
        return layers.scale(layers.multiclass_nms(corners, scores, 0.1, 9, 9, 0.3, normalized))

    return build


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize(
    ("boxes", "normalized"),
    [([[0.25, 0.5, 0.5, 1.1], [0, 0, 0.1, 0.1]], True), ([[2, 4, 4, 9], [0, 0, 1, 1]], False)],
)
def test_boxes_are_in_the_photos_pixels(fluidjax, boxes, normalized, batch_size):
    save_model(detector(boxes, normalized), files={"labels.txt": "thing"})
    for name, colour in {"a": (255, 100, 0), "b": (0, 0, 9), "c/d": (255, 0, 0)}.items():
        save_image(f"photos/{name}.png", colour, (400, 200))
    command = *RUN[:4], 8, *RUN[5:], "--batch-size", batch_size
    fluidjax(*command, "-o", "out.csv", "--draw", "drawn")
    box = ["thing", "1.0", "100.0", "100.0", "200.0", "200.0"]
    assert [list(row.values())[2:] for row in rows("out.csv")] == [box, [""] * 6, box]
    changed = (pixels("drawn/c/d.png") != (255, 0, 0)).any(2)
    assert changed[150, [100, 200]].all() and not changed[150, [95, 150, 205]].any()
    assert "a.png: 2 boxes" in fluidjax(*command, "--threshold", 0.3).out


def test_a_mask_covers_the_photo_and_marks_what_was_cropped(fluidjax):
    save_model(lambda image: fluid.layers.softmax(image, axis=1))
    classes = np.kron([[0, 1, 2, 0], [0, 1, 1, 0]], np.ones((4, 4), int))
    Image.fromarray(np.uint8(list(COLOURS.values()))[classes]).save("a.png")
    fluidjax("run", "model", "a.png", "--size", "4x2", *PLAIN_FLAGS, "--draw", "drawn")
    np.testing.assert_array_equal(pixels("drawn/a.png.mask.png"), classes)
    [record] = library.predict("model", "a.png", size=2, resize_short=2, **PLAIN)
    np.testing.assert_array_equal(record["mask"], np.where(classes, classes, -1))
    assert [(area["class"], area["fraction"]) for area in record["areas"]] == [
        (1, 3 / 8),
        (2, 1 / 8),
    ]


def test_a_suites_labels_stay_text(fluidjax):
    config = "PreProcess: {transform_ops: [NormalizeImage: {mean: 0, std: 1}]}\n"
    config += "PostProcess: {Topk: {topk: 3, label_list: [no, 007, 1.10]}}"
    save_model(by_colour, files={"inference.yml": config})
    [record] = library.predict("model", save_image("a.png", (200, 100, 0)))
    assert [entry["label"] for entry in record["classes"]] == ["no", "007", "1.10"]


def test_paddle_2s_detectors_count_their_boxes_and_may_give_masks(fluidjax):
    masks = np.zeros((3, 300, 300), np.int32)
    masks[2, 200:, 200:] = 1
    boxes = np.float32([[0, 0.9, 1, 2, 3, 4], [0, 0.6, 0, 0, 5, 5], [1, 0.8, 9, 9, 300, 300]])
    config = "Preprocess: [{type: Resize, target_size: 8}]\nlabel_list: [a, b]\ndraw_threshold: 0.7"

    def build(image, scale_factor):
        few = fluid.layers.assign(masks[:, ::100, ::100])
        wide = fluid.layers.expand(fluid.layers.reshape(few, [3, 3, 1, 3, 1]), [1, 1, 100, 1, 100])
        constants = map(fluid.layers.assign, [boxes, np.int32([2, 1])])
        return [*constants, fluid.layers.reshape(wide, masks.shape)]

    feeds = {"image": [None, 3, None, None], "scale_factor": [None, 2]}
    save_model(build, feeds=feeds, files={"infer_cfg.yml": config})
    names = [save_image(name, "black", (300, 300)) for name in ("a.png", "b.png")]
    done = fluidjax("run", "model", *names, "--batch-size", 2, "--json", "--draw", "drawn")
    assert [json.loads(line)["boxes"] for line in done.out.splitlines()] == [
        [{"class": 0, "label": "a", "score": 0.9, "box": [1, 2, 3, 4]}],
        [{"class": 1, "label": "b", "score": 0.8, "box": [9, 9, 300, 300]}],
    ]
    assert pixels("drawn/b.png").any(2)[[150, 250], 250].tolist() == [False, True]
    assert not pixels("drawn/a.png")[250, 250].any()
