import pytest

from fluidjax import fluid
from tests.cli.conftest import fluidjax  # noqa: F401


@pytest.fixture(autouse=True)
def fresh():
    """Empty default programs, names and scope."""
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.unique_name.guard(),
        fluid.scope_guard(fluid.Scope()),
    ):
        yield
