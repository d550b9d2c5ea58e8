"""Running a conversion's output in a fresh process."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fluidjax.errors import FluidError
from fluidjax.values import Ragged
from fluidjax_converters.sources import Feed

_PROBE = Path(__file__).with_name("probe.py")


def plain(feed: Feed) -> dict[str, Any]:
    """Each input as a pair of an array and its LoD, which a process without fluidjax can read."""
    return {
        name: (x.trimmed().values, x.lod()) if isinstance(x, Ragged) else (x, [])
        for name, x in feed.items()
    }


def in_fresh_process(to: str, output: Path, **request: Any) -> Any:
    """What `probe.py` answers about the output."""
    with tempfile.TemporaryDirectory(prefix="fluidjax-") as folder:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(pickle.dumps(request))
        finished = subprocess.run(
            [sys.executable, "-B", "-P", _PROBE, to, output, exchange],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "0"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if finished.returncode:
            ending = (
                "\n".join(finished.stderr.splitlines()[-12:]) or f"status {finished.returncode}"
            )
            raise FluidError(f"the output failed to run, so it was not kept:\n{ending}")
        return pickle.loads(exchange.read_bytes())
