"""The YAML files that Paddle's suites export beside a model.

Each suite has its own steps, and its own order for a width and a height. Values are read as text,
so that no tag can run code, and a label such as `no` or `007` stays what it is.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from fluidjax.workflows.inputs.preprocessing import (
    Crop,
    Fit,
    Normalize,
    Pad,
    Preprocessing,
    Resize,
    Reverse,
    Step,
)
from fluidjax.workflows.inputs.resizing import OPENCV, PILLOW

Config: TypeAlias = Mapping[str, Any]
Steps: TypeAlias = Mapping[str, Callable[..., list[Step]]]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SECTIONS = ("Preprocess", "PreProcess", "Deploy", "DEPLOY")
_NULL = ("", "~", "null", "Null", "NULL")
_KEEP_RATIO = ("RCNN", "RetinaNet", "FCOS", "SOLOv2")  # in PaddleDetection's Fluid exports


def parse(data: bytes) -> Config:
    import yaml

    try:
        config = yaml.load(data, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is not YAML: {error}") from None
    if not isinstance(config, dict) or not config.keys() & _SECTIONS:
        raise ValueError(f"it has none of {', '.join(_SECTIONS)}, which Paddle's suites write")
    return config


def outputs(config: Config) -> dict[str, Any]:
    """What the file says of the outputs, as fields of a `Description`."""
    if config.keys() & {"Deploy", "DEPLOY"}:
        return {"task": "masks"}
    if "Preprocess" in config:
        threshold = float(config.get("draw_threshold", 0.5))
        return {"task": "boxes", "labels": config.get("label_list") or None, "threshold": threshold}
    after = config.get("PostProcess") or {}
    if top := after.get("Topk"):
        labels = top.get("label_list") or None
        return {"task": "classes", "labels": labels, "top": int(top.get("topk", 5))}
    return {"task": "masks", "threshold": float(after["thresh"])} if "thresh" in after else {}


def preprocessing(config: Config) -> Preprocessing:
    if "DEPLOY" in config:
        return _fluid_segmentation(config["DEPLOY"])
    if "Deploy" in config:
        shape = config["Deploy"].get("input_shape") or ()
        steps = _steps(_typed(config["Deploy"]["transforms"]), _SEGMENTATION)
        return Preprocessing("gray" if list(shape[1:2]) == ["1"] else "rgb", steps)
    if "Preprocess" in config:
        is_fluid = "use_python_inference" in config
        known = _fluid_detection(config.get("arch", "")) if is_fluid else _DETECTION
        return Preprocessing("rgb", _steps(_typed(config["Preprocess"]), known))
    entries = config["PreProcess"]["transform_ops"]
    named = (pair for entry in entries for pair in entry.items())
    return Preprocessing("rgb", _steps(named, _CLASSIFICATION_AND_OCR))


def _typed(entries: list[Config]) -> Iterator[tuple[str, Config]]:
    for entry in entries:
        yield entry["type"], {key: value for key, value in entry.items() if key != "type"}


def _steps(entries: Iterator[tuple[str, Any]], known: Steps) -> list[Step]:
    steps = []
    for name, options in entries:
        if name not in known:
            raise ValueError(f"fluidjax does not have its step {name!r}")
        pairs = () if options in _NULL else options.items()
        given = {key: value for key, value in pairs if value not in _NULL}
        try:
            inspect.signature(known[name]).bind(**given)
        except TypeError as error:
            raise ValueError(f"fluidjax cannot follow its step {name!r}: {error}") from None
        steps += known[name](**given)
    return steps


def _flag(value: str) -> bool:
    return value.lower() in ("true", "yes", "on", "1")


def _pair(value: Any) -> tuple[int, int]:
    first, second = [value] * 2 if isinstance(value, str) else value
    return int(first), int(second)


def _numbers(value: Any) -> list[float]:
    return [float(x) for x in ([value] if isinstance(value, str) else value)]


def _ratio(text: str) -> float:
    """The suites evaluate `1./255.` as Python."""
    above, _, below = text.partition("/")
    return float(above) / float(below or 1)


def _method(name: str, *, pillow: bool = False) -> str:
    if name.isdecimal():
        return (PILLOW if pillow else OPENCV)[int(name)]
    name = name.lower()
    return f"pillow-{name}" if pillow else name.removeprefix("bi").removesuffix("4")


def _nothing(**unread: Any) -> list[Step]:
    """A step for labels, or for the order of the axes, which the model itself declares."""
    return []


# PaddleDetection 2


def _detection_resize(target_size: Any, keep_ratio: str = "true", interp: str = "1") -> list[Step]:
    if not _flag(keep_ratio):
        return [Resize(*_pair(target_size), _method(interp))]
    short, long = sorted(_pair(target_size))
    return [Fit(short, short, max_long=long, method=_method(interp), by_factor=True)]


def _detection_normalize(
    mean: Any = "0",
    std: Any = "1",
    is_scale: str = "true",
    norm_type: str = "mean_std",
    is_channel_first: str = "",
) -> list[Step]:
    if norm_type != "mean_std":
        mean, std = "0", "1"
    return [Normalize(_numbers(mean), _numbers(std), 1 / 255 if _flag(is_scale) else 1)]


_DETECTION: Steps = {
    "Resize": _detection_resize,
    "NormalizeImage": _detection_normalize,
    "Permute": lambda to_bgr="", channel_first="": [Reverse()] * _flag(to_bgr),
    "PadStride": lambda stride="0": [Pad(multiple=max(int(stride), 1))],
    "Pad": lambda size, fill_value="114": [Pad(*_pair(size), value=_numbers(fill_value))],
}


def _fluid_detection(architecture: str) -> Steps:
    def resize(
        target_size: str,
        max_size: str = "0",
        interp: str = "1",
        use_cv2: str = "true",
        image_shape: Any = None,
        resize_box: str = "",
    ) -> list[Step]:
        size, most = int(target_size), int(max_size)
        method = _method(interp, pillow=not _flag(use_cv2))
        padding = [Pad(most, most)] if most and image_shape else []
        if most and architecture in _KEEP_RATIO:
            return [Fit(size, size, max_long=most, method=method, by_factor=True), *padding]
        return [Resize(size, size, method), *padding]

    return {**_DETECTION, "Resize": resize, "Normalize": _detection_normalize}


# PaddleSeg


def _fluid_segmentation(config: Config) -> Preprocessing:
    """Its "rgb" means three channels, which stay in OpenCV's order."""
    if config.get("CHANNELS", "3") != "3" or _flag(config.get("USE_PR", "")):
        raise ValueError("fluidjax follows it only with CHANNELS 3 and USE_PR 0")
    size = config["EVAL_CROP_SIZE"]
    width, height = _pair(size.strip("()").split(",") if isinstance(size, str) else size)
    normalize = Normalize(_numbers(config["MEAN"]), _numbers(config["STD"]))
    return Preprocessing("bgr", [Resize(height, width), normalize])


def _segmentation_resize(
    target_size: Any = "512", keep_ratio: str = "", size_divisor: str = "1", interp: str = "linear"
) -> list[Step]:
    (width, height), unit, method = _pair(target_size), int(size_divisor), _method(interp)
    if not _flag(keep_ratio):
        return [Resize(-(-height // unit) * unit, -(-width // unit) * unit, method)]
    short, long = sorted([width, height])
    return [Fit(short, short, max_long=long, method=method, multiple=unit)]


def _segmentation_padding(
    target_size: Any, im_padding_value: Any = "127.5", label_padding_value: str = ""
) -> list[Step]:
    return [Pad(*_pair(target_size)[::-1], value=_numbers(im_padding_value))]


_SEGMENTATION: Steps = {
    "Resize": _segmentation_resize,
    "ResizeByLong": lambda long_size: [Fit(min_long=int(long_size), max_long=int(long_size))],
    "ResizeByShort": lambda short_size, max_size="0": [
        Fit(int(short_size), int(short_size), max_long=int(float(max_size)) or None)
    ],
    "LimitLong": lambda max_long="0", min_long="0": [
        Fit(min_long=int(min_long), max_long=int(max_long) or None)
    ],
    "Padding": _segmentation_padding,
    "Normalize": lambda mean="0.5", std="0.5": [Normalize(_numbers(mean), _numbers(std))],
}


# PaddleClas and PaddleOCR


def _decode(
    to_rgb: str = "true", img_mode: str = "RGB", channel_first: str = "", to_np: str = ""
) -> list[Step]:
    if img_mode not in ("RGB", "BGR"):
        raise ValueError(f"fluidjax does not have its img_mode {img_mode!r}")
    return [Reverse()] if img_mode == "BGR" or not _flag(to_rgb) else []


def _classification_resize(
    size: Any = None, resize_short: str = "0", interpolation: str = "bilinear", backend: str = "cv2"
) -> list[Step]:
    method = _method(interpolation, pillow=backend.lower() == "pil")
    if (short := int(resize_short)) > 0:
        return [Fit(short, short, method=method)]
    return [Resize(*_pair(size)[::-1], method)]


def _classification_normalize(
    scale: str = "1/255",
    mean: Any = IMAGENET_MEAN,
    std: Any = IMAGENET_STD,
    order: str = "",
    channel_num: str = "3",
) -> list[Step]:
    return [Normalize(_numbers(mean), _numbers(std), _ratio(scale))]


def _text_resize(
    image_shape: Any = None,
    resize_long: str = "",
    limit_side_len: str = "",
    limit_type: str = "min",
) -> list[Step]:
    if image_shape:
        return [Resize(*_pair(image_shape))]
    if resize_long and not limit_side_len:
        long = int(resize_long)
        return [Fit(min_long=long, max_long=long, multiple=128, truncate=True)]
    side = int(limit_side_len or 736)
    bounds: dict[str, dict[str, Any]] = {
        "min": {"min_short": side},
        "max": {"max_long": side},
        "resize_long": {"min_long": side, "max_long": side},
    }
    return [Fit(**bounds[limit_type], multiple=32, closest=True, truncate=True)]


_CLASSIFICATION_AND_OCR: Steps = {
    "DecodeImage": _decode,
    "ResizeImage": _classification_resize,
    "CropImage": lambda size="224": [Crop(*_pair(size)[::-1])],
    "NormalizeImage": _classification_normalize,
    "DetResizeForTest": _text_resize,
    **dict.fromkeys(("ToCHWImage", "DetLabelEncode", "KeepKeys"), _nothing),
}
