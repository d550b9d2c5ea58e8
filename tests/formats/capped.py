"""Read each file of a folder under a cap on memory and time, and print why it was refused."""

import json
import resource
import signal
import sys
from pathlib import Path

from fluidjax.errors import FormatError
from fluidjax.formats.arrays import read_arrays
from fluidjax.formats.checkpoints import read_checkpoint
from fluidjax.formats.models import read_model
from fluidjax_converters.weights import read_weights

SPARE_BYTES = 200 * 2**20
CPU_SECONDS = 10
READERS = {
    ".pdparams": read_checkpoint,
    ".npy": read_arrays,
    ".npz": read_weights,
    ".safetensors": read_weights,
}


def refusal(path):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends the process
    try:
        READERS.get(path.suffix, read_model)(path)
    except FormatError as error:
        return str(error)
    return "read"


if __name__ == "__main__":
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
    print(json.dumps({path.name: refusal(path) for path in Path(sys.argv[1]).iterdir()}))
