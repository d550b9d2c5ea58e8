import pytest

from tests.data.helpers import reader_threads


@pytest.fixture(autouse=True)
def program(fresh):
    return fresh


@pytest.fixture
def no_reader_outlives_the_test():
    yield
    assert not reader_threads()
