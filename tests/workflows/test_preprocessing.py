"""From a photo to a model's input."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fluidjax
from fluidjax import FluidError, fluid
from fluidjax.workflows.inputs.images import decode
from fluidjax.workflows.inputs.resizing import resize
from tests.workflows.photos import PLAIN, save_image, save_model

OPENCV = dict(np.load(Path(__file__).parents[1] / "fixtures/images/opencv.npz"))
IMAGE = OPENCV["image"]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepared(files=None, feeds=None, image=IMAGE, **options):
    model = save_model(lambda *xs: [fluid.layers.scale(x) for x in xs], feeds=feeds, files=files)
    return {name: x[0] for name, x in fluidjax.preprocess(model, image, **options).items()}


def assert_within_a_level(got, pixels, mean=0, std=1, scale=1 / 255):
    """OpenCV computes in fixed point."""
    restored = (got.transpose(1, 2, 0) * np.float32(std) + np.float32(mean)) / scale
    np.testing.assert_allclose(restored, pixels, atol=1.001)


@pytest.mark.parametrize("case", [case for case in OPENCV if " " in case])
def test_resizing_is_opencvs(case):
    method, height, width = case.split()
    got = resize(IMAGE, (int(height), int(width)), method)
    np.testing.assert_allclose(got.astype(int), OPENCV[case], atol=1)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_photo_is_turned_as_its_exif_says(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    got = decode(encoded(Image.fromarray(IMAGE), exif=exif))
    np.testing.assert_array_equal(got, np.rot90(IMAGE, turns))


@pytest.mark.parametrize(
    ("mode", "value", "kind", "expected"),
    [
        ("L", 90, "PNG", (90, 90, 90)),
        ("1", 1, "BMP", (255, 255, 255)),
        ("I;16", 0x8040, "PNG", (128, 128, 128)),
        ("RGBA", (9, 8, 7, 255), "PNG", (9, 8, 7)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 51), "PNG", (204, 204, 204)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("P", (0, 0, 255), "GIF", (0, 0, 255)),
    ],
)
def test_each_mode_gives_what_a_viewer_shows(mode, value, kind, expected):
    got = decode(encoded(Image.new(mode, (3, 2), value), kind))
    np.testing.assert_array_equal(got, np.broadcast_to(expected, (2, 3, 3)))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    Path("big.pgm").write_bytes(b"P5 %d %d 255\n" % (side, side))
    with pytest.raises(FluidError, match=r"big\.pgm: .*80,000,000 pixels"):
        prepared(image="big.pgm", size=8, **PLAIN)


def test_a_sliver_is_not_enlarged_past_the_limit():
    with pytest.raises(FluidError, match="would be resized to 2560000x256"):
        prepared(image=save_image("thin.png", "red", (10_000, 1)), preset="imagenet")


def test_options_resize_crop_reorder_and_normalize():
    got = prepared(size="9x7", mean=[1, 2, 3], std=2, rescale=False, channels="bgr")
    assert_within_a_level(got["image"], OPENCV["linear 7 9"][..., ::-1], [1, 2, 3], 2, 1)
    got = prepared(size=5, resize_short=7, interpolation="area", **PLAIN)
    assert_within_a_level(got["image"], OPENCV["area 7 9"][1:6, 2:7])


def test_the_model_says_where_its_channels_go():
    got = prepared(feeds={"image": [None, None, None, 3]}, size="keep", **PLAIN)
    np.testing.assert_allclose(got["image"], IMAGE / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "never guessed. Name a `preset`"),
        ({"size": 8, "mean": 0}, "give `std` and `channels` too"),
        ({"size": 8, **PLAIN, "mean": 127.5}, "add rescale=False"),
        ({"size": 8, **PLAIN, "mean": [0, 0]}, "2 numbers, for 3 channel"),
        ({"size": 8, **PLAIN, "std": 0}, "std"),
        ({"size": 0, **PLAIN}, "height 0"),
        ({"size": "big", **PLAIN}, "not like 224"),
        ({"preset": "mnist"}, "does not suit gray"),
        ({"preset": "imagenet"}, "has the size 224"),
        ({"preset": "coco"}, "none of imagenet"),
    ],
)
def test_preprocessing_is_never_guessed(options, message):
    with pytest.raises(FluidError, match=message):
        prepared(feeds={"image": [None, 3, 8, 8]}, **options)


CLAS = """
PreProcess:
  transform_ops:
  - ResizeImage: {resize_short: 7}
  - CropImage: {size: [5, 3]}
  - NormalizeImage: {scale: 1.0/255.0, order: ''}
  - ToCHWImage: null
"""
SEG = """
Deploy:
  transforms:
  - {type: Resize, target_size: [9, 7], interp: CUBIC}
  - {type: Normalize}
"""
FLUID_SEG = """
DEPLOY:
    EVAL_CROP_SIZE : (9, 7)
    MEAN : [0.485, 0.456, 0.406]
    STD : [0.5, 0.5, 0.5]
    IMAGE_TYPE : "rgb"
"""
OCR = """
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR, channel_first: false}
  - DetLabelEncode: null
  - DetResizeForTest: {image_shape: [30, 37]}
  - NormalizeImage: {scale: 1./255., order: hwc}
"""
DETECTION = """
Preprocess:
- {type: Resize, target_size: [16, 99], keep_ratio: true, interp: 1}
- {type: NormalizeImage, mean: [0.5, 0.5, 0.5], std: [1, 1, 1], is_scale: true}
- {type: Permute}
- {type: PadStride, stride: 8}
"""
FLUID_DETECTION = """
use_python_inference: false
arch: RCNN
Preprocess:
- {type: Resize, target_size: 16, max_size: 99, interp: 1, use_cv2: true}
- {type: Permute, to_bgr: true, channel_first: true}
- {type: Normalize, mean: !!python/tuple [1, 2, 3], std: [1, 1, 1], is_scale: false}
"""


@pytest.mark.parametrize(
    ("name", "text", "expected", "mean", "std"),
    [
        ("inference.yml", CLAS, OPENCV["linear 7 9"][2:5, 2:7], MEAN, STD),
        ("deploy.yaml", SEG, OPENCV["cubic 7 9"], 0.5, 0.5),
        ("deploy.yaml", FLUID_SEG, OPENCV["linear 7 9"][..., ::-1], MEAN, 0.5),
        ("inference.yml", OCR, OPENCV["linear 30 37"][..., ::-1], MEAN, STD),
    ],
    ids=["PaddleClas", "PaddleSeg", "PaddleSeg for Fluid", "PaddleOCR"],
)
def test_a_suites_file_is_followed(name, text, expected, mean, std):
    assert_within_a_level(prepared({name: text})["image"], expected, mean, std)


def test_paddle_2s_detectors_are_told_the_new_size_and_the_scale():
    feeds = {"image": [None, 3, None, None], "im_shape": [None, 2], "scale_factor": [None, 2]}
    got = prepared({"infer_cfg.yml": DETECTION}, feeds)
    assert_within_a_level(got["image"][..., :22], OPENCV["by_factor"], 0.5)
    assert got["image"].shape == (3, 16, 24) and not got["image"][..., 22:].any()
    assert got["im_shape"].tolist() == [16, 22]
    np.testing.assert_allclose(got["scale_factor"], 16 / 23)


def test_fluids_detectors_are_told_the_old_size():
    feeds = {"image": [None, 3, None, None], "im_info": [None, 3], "im_shape": [None, 3]}
    got = prepared({"infer_cfg.yml": FLUID_DETECTION}, feeds)
    assert_within_a_level(got["image"], OPENCV["by_factor"][..., ::-1], [1, 2, 3], 1, 1)
    np.testing.assert_allclose(got["im_info"], [16, 22, 16 / 23])
    assert got["im_shape"].tolist() == [23, 31, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("CropImage", "TenCrop", "does not have its step 'TenCrop'"),
        ("order: ''", "gamma: 2", "'NormalizeImage'.*gamma"),
        ("1.0/255.0", "__import__('os')", "could not convert"),
        ("7}", "-7}", "cannot use inference.yml"),
    ],
)
def test_a_step_that_is_not_understood_is_refused_until_options_replace_it(old, new, message):
    files = {"inference.yml": CLAS.replace(old, new)}
    with pytest.raises(FluidError, match=message):
        prepared(files)
    assert prepared(files, size=4, **PLAIN)["image"].shape == (3, 4, 4)
