"""Oxford's 102 flowers. A sample is 3 x 224 x 224 BGR values, centred and flat, and a class."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.reader_decorators import map_readers, xmap_readers
from fluidjax.fluid.toplevel.dataset import common, image

__all__ = ["test", "train", "valid"]

Mapper: TypeAlias = Callable[[tuple[bytes, int]], Any]

URL_PREFIX = "http://paddlemodels.bj.bcebos.com/flowers/"
_CHECKSUMS = {
    "102flowers.tgz": "52808999861908f626f3c1f4e79d11fa",
    "imagelabels.mat": "e0620be6f572b9609742df49c70aed4d",
    "setid.mat": "a5357ecc9cb78c4bef273ce3793fc85c",
}
_MEANS = np.array([103.94, 116.78, 123.68], np.float32)
_SHORT_SIDE, _CROP = 256, 224


def default_mapper(is_train: bool, sample: tuple[bytes, int]) -> tuple[np.ndarray, int]:
    """Decode, resize and crop a picture: at random and perhaps mirrored, or in the middle."""
    picture = image.load_image_bytes(sample[0])
    return image.simple_transform(
        picture, _SHORT_SIDE, _CROP, is_train, mean=_MEANS
    ).ravel(), sample[1]


train_mapper = functools.partial(default_mapper, True)
test_mapper = functools.partial(default_mapper, False)


def _row(path: str, name: str) -> Any:
    matlab = common.optional("scipy.io", f"reading {path} needs scipy: pip install scipy")
    with common.parsing(path):
        return matlab.loadmat(path)[name][0].tolist()


def _part(key: str, mapper: Mapper, ahead: int, threaded: bool, cycle: bool) -> Reader:
    paths = (common.download(URL_PREFIX + name, "flowers", md5) for name, md5 in _CHECKSUMS.items())
    archive, labels, parts = paths
    classes = _row(labels, "labels")
    wanted = {f"jpg/image_{number:05d}.jpg": classes[number - 1] - 1 for number in _row(parts, key)}

    def pictures() -> Iterator[tuple[bytes, int]]:
        for _ in itertools.count() if cycle else range(1):
            for name, data in common.members(archive, wanted.__contains__):
                yield data, wanted[name]

    return xmap_readers(mapper, pictures, 4, ahead) if threaded else map_readers(mapper, pictures)


def train(
    mapper: Mapper = train_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """The official test set, on which Paddle trains because it is the largest."""
    return _part("tstid", mapper, buffered_size, use_xmap, cycle)


def test(
    mapper: Mapper = test_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """The official training set."""
    return _part("trnid", mapper, buffered_size, use_xmap, cycle)


def valid(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True) -> Reader:
    return _part("valid", mapper, buffered_size, use_xmap, False)
