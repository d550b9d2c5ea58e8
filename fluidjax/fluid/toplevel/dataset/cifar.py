"""CIFAR-10 and CIFAR-100. A sample is 3 x 32 x 32 values between 0 and 1, flat, and a class."""

import io
import itertools
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common
from fluidjax.formats.unpickler import unpickle

__all__ = ["test10", "test100", "train10", "train100"]

URL_PREFIX = "https://dataset.bj.bcebos.com/cifar/"
CIFAR10_URL = f"{URL_PREFIX}cifar-10-python.tar.gz"
CIFAR10_MD5 = "c58f30108f718f92721af3b95e74349a"
CIFAR100_URL = f"{URL_PREFIX}cifar-100-python.tar.gz"
CIFAR100_MD5 = "eb9058c3a382ffc7106e4002c42a8d85"


def reader_creator(filename: str, sub_name: str, cycle: bool = False) -> Reader:
    """A reader of the batches in an archive whose names start with `sub_name`."""

    def wanted(name: str) -> bool:
        return posixpath.basename(name).startswith(sub_name)

    def reader() -> Iterator[tuple[Any, int]]:
        for _ in itertools.count() if cycle else range(1):
            for name, data in common.members(filename, wanted):
                batch = unpickle(io.BytesIO(data), f"{name} in {filename}")
                with common.parsing(filename):
                    labels = batch["labels" if "labels" in batch else "fine_labels"]
                    for image, label in zip(batch["data"].value, labels, strict=True):
                        yield (image / 255).astype(np.float32), int(label)

    return reader


def _archive(classes: int) -> str:
    url, md5 = (CIFAR10_URL, CIFAR10_MD5) if classes == 10 else (CIFAR100_URL, CIFAR100_MD5)
    return common.download(url, "cifar", md5)


def train10(cycle: bool = False) -> Reader:
    return reader_creator(_archive(10), "data_batch", cycle)


def test10(cycle: bool = False) -> Reader:
    return reader_creator(_archive(10), "test_batch", cycle)


def train100() -> Reader:
    return reader_creator(_archive(100), "train")


def test100() -> Reader:
    return reader_creator(_archive(100), "test")
