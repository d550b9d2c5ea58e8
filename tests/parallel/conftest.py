import pytest

from tests.cli.conftest import fluidjax  # noqa: F401


@pytest.fixture(autouse=True)
def fresh(fresh):
    return fresh
