"""MNIST. A sample is 784 pixels between -1 and 1, and a digit."""

import gzip
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common

__all__ = ["test", "train"]

URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
TRAIN_IMAGE_URL = f"{URL_PREFIX}train-images-idx3-ubyte.gz"
TRAIN_IMAGE_MD5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873"
TRAIN_LABEL_URL = f"{URL_PREFIX}train-labels-idx1-ubyte.gz"
TRAIN_LABEL_MD5 = "d53e105ee54ea40749a09fcbcd1e9432"
TEST_IMAGE_URL = f"{URL_PREFIX}t10k-images-idx3-ubyte.gz"
TEST_IMAGE_MD5 = "9fb629c4189551a2d022fa330f9573f3"
TEST_LABEL_URL = f"{URL_PREFIX}t10k-labels-idx1-ubyte.gz"
TEST_LABEL_MD5 = "ec29112dd5afa0611ce80d1b7f02629c"


def _read_idx(path: str, rank: int) -> np.ndarray:
    """A row for each item of a file that has a magic number, its sizes, and then bytes."""
    with common.parsing(path), gzip.open(path) as file:
        _, *shape = np.frombuffer(file.read(4 + 4 * rank), ">u4")
        return np.frombuffer(file.read(), np.uint8).reshape(shape).reshape(shape[0], -1)


def reader_creator(image_filename: str, label_filename: str, buffer_size: int = 100) -> Reader:
    """A reader of any two files in MNIST's format."""

    def reader() -> Iterator[tuple[Any, int]]:
        images, labels = _read_idx(image_filename, 3), _read_idx(label_filename, 1)
        if len(images) != len(labels):
            raise FormatError(f"{image_filename} and {label_filename} differ in length")
        for image, label in zip(images, labels.ravel().tolist(), strict=True):
            yield image.astype(np.float32) / 255 * 2 - 1, label

    return reader


def train() -> Reader:
    images = common.download(TRAIN_IMAGE_URL, "mnist", TRAIN_IMAGE_MD5)
    return reader_creator(images, common.download(TRAIN_LABEL_URL, "mnist", TRAIN_LABEL_MD5))


def test() -> Reader:
    images = common.download(TEST_IMAGE_URL, "mnist", TEST_IMAGE_MD5)
    return reader_creator(images, common.download(TEST_LABEL_URL, "mnist", TEST_LABEL_MD5))
