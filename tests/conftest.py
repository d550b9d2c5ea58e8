import gc
import importlib.metadata
import os

import pytest

from fluidjax import fluid

# The suite's programs are tiny, so compiling them is nearly all of its time. Without LLVM's
# optimisations, and with the older emitters where XLA still has them, that takes half as long.
FLAGS = ["--xla_force_host_platform_device_count=4", "--xla_backend_optimization_level=0"]
if importlib.metadata.version("jaxlib").startswith("0.10."):
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))


def pytest_configure():
    """The rest of the time is tracing, which records tracebacks and makes objects to collect."""
    import jax

    gc.set_threshold(200_000)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_traceback_filtering", "off")


@pytest.fixture
def fresh():
    """The main program of a test, which has its own startup program, names and scope too."""
    main, scope = fluid.Program(), fluid.scope_guard(fluid.Scope())
    with fluid.program_guard(main, fluid.Program()), fluid.unique_name.guard(), scope:
        yield main
