import pytest

from fluidjax import fluid
from tests.fluid.dygraph.helpers import rng


@pytest.fixture(autouse=True)
def seeded():
    rng.seed(0)


@pytest.fixture
def eager(fresh):
    with fluid.dygraph.guard():
        yield
