import gc
import importlib.metadata
import os
import sys
import threading

import pytest

from fluidjax import fluid
from fluidjax.bridge import op_kernels
from fluidjax.cache import Cache, freeze_objects
from fluidjax.native import machine
from fluidjax.ops.registry import definitions

# The suite's programs are tiny, so compiling them is nearly all of its time. Without LLVM's
# optimisations, and with the older emitters where XLA still has them, that takes half as long.
FLAGS = ["--xla_force_host_platform_device_count=4", "--xla_backend_optimization_level=0"]
if importlib.metadata.version("jaxlib").startswith("0.10."):
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
# Tests of the cache on disk choose a folder of their own.
os.environ.setdefault("FLUIDJAX_NO_CACHE", "1")


def pytest_configure():
    """The rest of the time is tracing, which records tracebacks and makes objects to collect."""
    import jax

    gc.set_threshold(200_000)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_traceback_filtering", "off")


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """A full collection would otherwise walk all that earlier modules have left in JAX's caches."""
    gc.collect()
    freeze_objects()


@pytest.fixture
def fresh():
    """The main program of a test, which has its own startup program, names and scope too."""
    main, scope = fluid.Program(), fluid.scope_guard(fluid.Scope())
    with fluid.program_guard(main, fluid.Program()), fluid.unique_name.guard(), scope:
        yield main


@pytest.fixture
def xla(monkeypatch):
    """Compile every shape at its first call."""
    monkeypatch.setenv("FLUIDJAX_TIER", "xla")


@pytest.fixture
def no_kernels(monkeypatch):
    """Run as on a processor that has none."""
    monkeypatch.setattr(machine, "vectors", lambda: None)
    monkeypatch.setattr(op_kernels, "_kernels", Cache(2048))


@pytest.fixture(params=["numpy", "xla"])
def tier(request, monkeypatch):
    """Run the test on each tier alone."""
    monkeypatch.setenv("FLUIDJAX_TIER", request.param)
    return request.param


@pytest.fixture(autouse=True)
def covered_ops_run(request, monkeypatch):
    """Fail a test that says it `covers` an op, unless it calls the op's function."""
    marks = request.node.iter_markers("covers")
    claimed = [definitions()[type] for mark in marks for type in mark.args[0].split()]
    called, previous = set(), sys.gettrace()
    if claimed:
        # An earlier test's traces would stand in for the function, and XLA traces in a thread.
        monkeypatch.setattr(op_kernels, "_kernels", Cache(2048))
        threading.settrace(tracer := lambda frame, *_: called.add(frame.f_code))
        sys.settrace(tracer)
    yield
    sys.settrace(previous)
    threading.settrace(None)
    # An op with neither outputs nor effects is pruned from every program.
    runnable = [op for op in claimed if op.outputs or op.effects]
    assert [op.type for op in runnable if op.function.__code__ not in called] == []
