"""Fuzz one parser with atheris: python -m tests.fuzz.fuzz_formats TARGET [libFuzzer's options]"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fluidjax"]):
    from fluidjax.errors import FluidError
    from tests.fuzz.format_targets import TARGETS


def main(name, *options):
    target, seeds = TARGETS[name]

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
