import pytest

from fluidjax import fluid
from tests.data.helpers import reader_threads


@pytest.fixture(autouse=True)
def program():
    """The main program of a test, which has its own startup program, names and scope too."""
    main, scope = fluid.Program(), fluid.scope_guard(fluid.Scope())
    with fluid.program_guard(main, fluid.Program()), fluid.unique_name.guard(), scope:
        yield main


@pytest.fixture
def no_reader_outlives_the_test():
    yield
    assert not reader_threads()
