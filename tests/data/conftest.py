import pytest

from tests.data.helpers import reader_threads


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(reader_threads())
    yield
    assert set(reader_threads()) <= before
