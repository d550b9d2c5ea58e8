"""Finding image files, and decoding them as a viewer shows them."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.formats.files import listing, opened, reporting, shown, visible
from fluidjax.formats.limits import IMAGE_PIXELS
from fluidjax.workflows.inputs.options import is_path
from fluidjax.workflows.inputs.preprocessing import check_size

if TYPE_CHECKING:
    from PIL import Image

# Pillow knows more, among them EPS, for which it would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_READABLE = ".jpg .jpeg .jpe .jfif .mpo .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm"
# These are photos too, so passing over them would leave a hole in the results.
_SUFFIXES = frozenset(f"{_READABLE} .heic .heif .avif .jxl .jp2".split())
_CLUTTER = ("thumbs.db", "desktop.ini")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def find_images(folder: Path) -> list[str]:
    """Those in `folder` and below it, sorted. Other files are named in a warning."""
    images, others = list[str](), list[str]()
    for path in _files(folder, frozenset()):
        if path.name.lower() not in _CLUTTER:
            (images if is_image(path) else others).append(str(path))
    if not images:
        raise FeedError(f"{folder} holds no images" + f", only {listing(others)}" * bool(others))
    if others:
        warnings.warn(f"left out, as not named like images: {listing(others, 3)}", stacklevel=2)
    return images


def _files(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) not in above:  # a link may lead back up
        for path in visible(folder):
            with reporting("read", path):
                is_folder = path.is_dir()
            yield from _files(path, above | {real}) if is_folder else [path]


def decode(source: Any, *, gray: bool = False) -> np.ndarray:
    """Upright pixels [H, W, C], from a path, a binary file, a Pillow image or RGB pixels.

    Raises:
        FeedError: With the cause, but not the name.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    if is_path(source):
        with opened(Path(source)) as file:
            return decode(file, gray=gray)
    if isinstance(source, np.ndarray) and source.dtype != np.uint8:
        raise FeedError(f"an image's pixels are uint8, not {source.dtype}")
    try:
        if isinstance(source, np.ndarray):
            source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
        image = source if isinstance(source, Image.Image) else Image.open(source, formats=_FORMATS)
        check_size(image.height, image.width, "it is")
        upright = ImageOps.exif_transpose(image)
        assert upright is not None
        return np.atleast_3d(np.asarray(_opaque(upright).convert("L" if gray else "RGB")))
    except FeedError:
        raise
    except UnidentifiedImageError:
        raise FeedError(f"it is damaged, or is none of {', '.join(_FORMATS)}") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise FeedError(f"it is larger than the limit of {IMAGE_PIXELS:,} pixels") from None
    except Exception as error:  # each of Pillow's decoders has its own
        raise FeedError(f"it cannot be decoded: {error}") from None


def _opaque(image: "Image.Image") -> "Image.Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise FeedError("its pixels have 32 bits, so nothing says which value is white")
        return Image.fromarray((values >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def name_of(source: Any, position: int) -> str:
    return shown(source) if is_path(source) else f"image {position + 1}"
