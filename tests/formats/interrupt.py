"""Stop a save at each of its steps in turn, and print what can be read afterwards.

Run by test_atomic.py in a process of its own, since it forks and hooks the interpreter.
"""

import contextlib
import errno
import itertools
import json
import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.checkpoints import read_checkpoint, save_variables

STEPS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod")


def save_folder(path, version):
    save_variables(path, dict.fromkeys(["a", "b/c"], np.full(100, version)))


def read_folder(path):
    values = read_checkpoint(path).values
    return [int(values[name].sum()) for name in ["a", "b/c"]]


def save_file(path, version):
    with atomic_file(path) as file:
        file.write(bytes([version] * 100))


def read_file(path):
    return [sum(path.read_bytes())]


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
    raise OSError(errno.ENOSPC, "No space left on device")


def save_until(step, stop, save, path):
    """Save version 2 in a child that is stopped at `step`. Return whether it got that far."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, 1, -signal.SIGKILL), "the save raised something unexpected"
        return status != 0
    steps, status = itertools.count(), 2
    sys.addaudithook(lambda event, _: event in STEPS and next(steps) == step and stop())
    try:
        with contextlib.suppress(FormatError):
            save(path, 2)
        status = int(next(steps) > step)
    finally:
        os._exit(status)


def outcomes(root, stop, save, read, *, earlier):
    for step in itertools.count():
        path = root / str(step) / "saved"
        path.parent.mkdir(parents=True)
        if earlier:
            save(path, 1)
        stopped = save_until(step, stop, save, path)
        yield read(path) if path.exists() else None
        save(path, 3)
        assert set(read(path)) == {300}
        assert stop is not kill or not list(path.parent.glob("*/.*")), "a draft was left"
        if not stopped:
            return


if __name__ == "__main__":
    cases = {
        "folder": (save_folder, read_folder, True),
        "new folder": (save_folder, read_folder, False),
        "file": (save_file, read_file, True),
    }
    results = {
        f"{stop.__name__} {name}": list(
            outcomes(Path(sys.argv[1], stop.__name__, name), stop, save, read, earlier=earlier)
        )
        for stop in (kill, fill_disk)
        for name, (save, read, earlier) in cases.items()
    }
    print(json.dumps(results))
