import gc

import jax
import pytest

from fluidjax import fluid
from tests.data.helpers import reader_threads

# Nothing here reads JAX's tracebacks, which it makes for each op and trims for each failed trial.
NO_TRACEBACKS = {"jax_traceback_in_locations_limit": 0, "jax_traceback_filtering": "off"}


@pytest.fixture(autouse=True, scope="module")
def cheap_tracing():
    """These tests spend their time tracing, which also makes many objects to collect."""
    thresholds = gc.get_threshold()
    settings = {name: getattr(jax.config, name) for name in NO_TRACEBACKS}
    gc.set_threshold(200_000)
    for setting in NO_TRACEBACKS.items():
        jax.config.update(*setting)
    yield
    for setting in settings.items():
        jax.config.update(*setting)
    gc.set_threshold(*thresholds)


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
