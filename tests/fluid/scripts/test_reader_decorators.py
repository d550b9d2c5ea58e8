import itertools
import multiprocessing
import os
import random

import pytest

from fluidjax import fluid
from fluidjax.fluid import reader_decorators as readers
from fluidjax.fluid.contrib.reader import distributed_batch_reader


def count(n):
    return lambda: range(n)


def failing():
    yield 0
    raise KeyError("bad sample")


def test_batches():
    assert list(readers.batch(count(5), 2)()) == [[0, 1], [2, 3], [4]]
    assert list(readers.batch(count(5), 2.0, drop_last=True)()) == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="batch_size"):
        readers.batch(count(5), 0)


def test_a_seed_gives_the_order_that_it_gives_in_fluid():
    random.seed(3)
    assert list(readers.shuffle(count(7), 4)()) == [3, 0, 2, 1, 4, 6, 5]


def test_combinations():
    assert list(readers.chain(count(2), count(1))()) == [0, 1, 0]
    assert list(readers.map_readers(pow, count(4), count(3))()) == [1, 1, 4]
    assert list(readers.firstn(itertools.count, 2)()) == [0, 1]
    once = iter([1, 2])
    assert list((cached := readers.cache(lambda: once))()) == list(cached()) == [1, 2]
    pairs = lambda: [("a", None), ("b", [1])]  # noqa: E731
    joined = [(0, "a", None), (1, "b", [1])]
    assert list(readers.compose(count(3), pairs, check_alignment=False)()) == joined
    with pytest.raises(readers.ComposeNotAligned, match="reader 1"):
        list(readers.compose(count(3), pairs)())


@pytest.mark.parametrize(
    "ahead",
    [
        lambda reader: readers.buffered(reader, 2),
        lambda reader: readers.xmap_readers(abs, reader, 3, 2),
        lambda reader: readers.multiprocess_reader([reader], use_pipe=False),
    ],
)
def test_reading_ahead_keeps_samples_and_errors(ahead):
    assert list(ahead(count(20))()) == list(range(20))
    with pytest.raises((KeyError, ValueError), match="bad sample"):
        list(ahead(failing)())


def test_processes_take_turns_and_do_not_linger():
    before = multiprocessing.active_children()
    assert list(readers.multiprocess_reader([count(3), lambda: "a"])()) == [0, "a", 1, 2]
    assert list(readers.firstn(readers.multiprocess_reader([itertools.count]), 2)()) == [0, 1]
    assert set(multiprocessing.active_children()) <= set(before)
    with pytest.raises(ValueError, match="died"):
        list(readers.multiprocess_reader([lambda: os._exit(1)])())


def test_trainers_share_whole_rounds(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "3")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    assert list(distributed_batch_reader(count(8))()) == [1, 4]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reader_in_a_process_has_a_pool_of_its_own():
    def with_pool():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            yield from pool.imap(abs, [-1, -2])

    assert list(fluid.io.multiprocess_reader([with_pool])()) == [1, 2]
