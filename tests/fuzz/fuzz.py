"""Fuzz one parser with atheris: python -m tests.fuzz.fuzz TARGET [libFuzzer's options]"""

import contextlib
import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

# As plain Python, the kernels report their coverage and check every index.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
warnings.filterwarnings("ignore", "overflow encountered")

with atheris.instrument_imports(include=["fluidjax.data", "fluidjax.formats", "fluidjax.values"]):
    import fluidjax.data.kernels  # noqa: F401
    from fluidjax.errors import FluidError
    from tests.fuzz import feed_targets, format_targets


def main(name, *options):
    target, seeds = (format_targets.TARGETS | feed_targets.TARGETS)[name]

    @atheris.instrument_func
    def run(data):
        with contextlib.suppress(FluidError):
            target(data)

    corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    for index, seed in enumerate(seeds):
        (corpus / str(index)).write_bytes(seed)
    limits = ["-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}/"]
    atheris.Setup([sys.argv[0], *limits, *options, str(corpus)], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
