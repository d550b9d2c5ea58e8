"""Fluid's profiler, over JAX's: the events are ops and, once a step is compiled, XLA's kernels."""

import collections
import contextlib
import gzip
import json
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from fluidjax.fluid.layers.builder import one_of
from fluidjax.formats.atomic import atomic_file

__all__ = ["cuda_profiler", "profiler", "reset_profiler", "start_profiler", "stop_profiler"]

_COLUMNS: dict[str, Callable[[list[float]], float]] = {
    "calls": len,
    "total": sum,
    "min": min,
    "max": max,
    "ave": statistics.fmean,
}
_recording: tempfile.TemporaryDirectory[str] | None = None


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Start recording on every device, unless that has begun."""
    global _recording
    one_of("state", state, "CPU", "GPU", "All")
    one_of("tracer_option", tracer_option, "Default", "OpDetail", "AllOpDetail")
    if _recording is None:
        folder, options = tempfile.TemporaryDirectory(), jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        jax.profiler.start_trace(folder.name, profiler_options=options)
        _recording = folder


def _finish() -> bytes | None:
    """Stop recording, and return the trace as JSON."""
    global _recording
    folder, _recording = _recording, None
    if folder is None:
        return None
    with folder:
        jax.profiler.stop_trace()
        return gzip.decompress(next(Path(folder.name).rglob("*.trace.json.gz")).read_bytes())


def reset_profiler() -> None:
    """Forget what has been recorded so far."""
    if _finish() is not None:
        start_profiler("All")


def stop_profiler(sorted_key: str | None = None, profile_path: str = "/tmp/profile") -> None:
    """Print each kernel's times, and save a trace that Perfetto and chrome://tracing open."""
    one_of("sorted_key", sorted_key, None, "default", *_COLUMNS)
    if (trace := _finish()) is None:
        return
    times = collections.defaultdict(list)
    for event in json.loads(trace)["traceEvents"]:
        if {"hlo_op", "fluid_op"}.intersection(event.get("args", ())):
            times[event["name"]].append(event["dur"] / 1000)
    rows = list(times.items())
    if sorted_key in _COLUMNS:
        rows.sort(key=lambda row: -_COLUMNS[sorted_key](row[1]))
    print(f"{'Profiling Report (ms)':48}", *(f"{title:>10}" for title in _COLUMNS))
    for name, samples in rows:
        print(f"{name:48}", *(f"{measure(samples):10.5g}" for measure in _COLUMNS.values()))
    with atomic_file(profile_path) as file:
        file.write(trace)


@contextlib.contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: str = "/tmp/profile",
    tracer_option: str = "Default",
) -> Iterator[None]:
    """Record the enclosed code, and report as `stop_profiler` does."""
    one_of("sorted_key", sorted_key, None, "default", *_COLUMNS)
    start_profiler(state, tracer_option)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)


def cuda_profiler(
    output_file: str, output_mode: str | None = None, config: Any = None
) -> contextlib.AbstractContextManager[None]:
    """As `profiler`, with the trace in `output_file`. It is JSON, whatever `output_mode` says."""
    one_of("output_mode", output_mode, None, "kvp", "csv")
    return profiler("GPU", "total", output_file)
