"""Sharing out a reader's batches among several trainers."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def distributed_batch_reader(batch_reader: Callable[[], Iterable[Any]]) -> Callable[[], Any]:
    """This trainer's batches. A last round that has too few for every trainer is dropped."""
    trainers = int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
    rank = int(os.environ.get("PADDLE_TRAINER_ID", 0))
    if not 0 <= rank < trainers:
        raise ValueError(f"PADDLE_TRAINER_ID is {rank}, but PADDLE_TRAINERS_NUM is {trainers}")

    def reader() -> Iterator[Any]:
        rounds = zip(*[iter(batch_reader())] * trainers, strict=False)
        return map(operator.itemgetter(rank), rounds)

    return reader
