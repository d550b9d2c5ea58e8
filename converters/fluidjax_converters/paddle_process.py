"""Running a program or a script in another Python, which has real Paddle.

`paddle_side.py` and `paddle_recorder.py` are the other ends.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats.archives import is_archive, unpacked
from fluidjax.formats.checkpoints import save_variables
from fluidjax.formats.discovery import find_combined, find_program
from fluidjax.formats.files import Content, PathLike, content_of, has_file
from fluidjax.ir import Program
from fluidjax_converters.checking import plain
from fluidjax_converters.comparison import Value
from fluidjax_converters.sources import Feed

_SCRIPT = Path(__file__).with_name("paddle_side.py")
_RECORDER = _SCRIPT.with_name("paddle_recorder.py")


def run_in_paddle(
    path: Path,
    program: Program,
    params: Mapping[str, Any],
    feed: Feed,
    names: Sequence[str],
    python: PathLike,
    original: bytes | None = None,
) -> tuple[str, dict[str, Value]]:
    """Paddle's version, and those of the variables `names` that it gives a value.

    Args:
        original: The JSON that `program` was translated from, which Paddle then runs in its place.
    """
    block, pairs = program.global_block(), plain(feed)
    for name, value in params.items():  # a combined file loads only as a whole
        if not any(name in other.vars for other in program.blocks):
            block.add_var(name, value.shape, value.dtype, persistable=True)
    with tempfile.TemporaryDirectory(prefix="fluidjax-") as name:
        folder = Path(name)
        (folder / "program").write_bytes(program.serialize_to_string())
        np.savez(folder / "feed.npz", *(array for array, _ in pairs.values()))
        with _parameter_files(path.expanduser(), params, folder / "saved") as (saved, combined):
            request: dict[str, Any] = {
                "folder": str(saved.resolve()),
                "combined": combined,
                "params": list(params),
                "feed": [(name, lod) for name, (_, lod) in pairs.items()],
                "fetches": names,
            }
            if original is not None:
                (folder / "program.json").write_bytes(original)
                if params:
                    save_variables(folder, params, "program.pdiparams")
                request["columns"] = [program.fetch_names.index(name) for name in names]
            (folder / "request.json").write_text(json.dumps(request))
            _call(python, _SCRIPT, folder, {}, "Paddle", "model")
        if not (folder / "answer.json").exists():
            raise FluidError(f"{python} gave no answer. Is it a Python interpreter?")
        answer = json.loads((folder / "answer.json").read_text())
        return answer["version"], {
            name: [(np.load(folder / f"{index}.npy"), lod)]
            for index, (name, lod) in enumerate(zip(names, answer["lods"], strict=True))
            if lod is not None
        }


def original_json(path: Path) -> bytes | None:
    """The program of the model at `path`, if it is one of Paddle 3's."""
    with unpacked(path) if is_archive(path) else contextlib.nullcontext(path) as root:
        program = find_program(root)
        return program.read_bytes() if content_of(program) is Content.PIR else None


@contextlib.contextmanager
def _parameter_files(
    path: Path, params: Mapping[str, Any], scratch: Path
) -> Iterator[tuple[Path, str | None]]:
    """The folder and the combined file that Paddle should read: the user's own, where it can."""
    with unpacked(path) if is_archive(path) else contextlib.nullcontext(path) as root:
        program = find_program(root)
        combined = [
            x for x in find_combined(program, set(params)) if content_of(x) is Content.TENSORS
        ]
        if not combined and all(has_file(program.parent, name) for name in params):
            yield program.parent, None
        elif len(combined) == 1:
            yield program.parent, combined[0].name
        else:
            save_variables(scratch, params, "params")
            yield scratch, "params"


def record_script(
    python: PathLike,
    folder: Path,
    request: Mapping[str, Any],
    environment: Mapping[str, str] | None = None,
    who: str = "Paddle",
) -> None:
    """Run a script on one place, and have its first steps written into a new folder."""
    folder.mkdir()
    (folder / "request.json").write_text(json.dumps(request))
    _call(python, _RECORDER, folder, {"CPU_NUM": "1", **(environment or {})}, who, "script")


def _call(
    python: PathLike,
    script: Path,
    folder: Path,
    environment: Mapping[str, str],
    who: str,
    what: str,
) -> None:
    command = [os.path.expanduser(python), str(script), str(folder)]
    # A file rather than a pipe, which a script's workers would hold open after it has ended.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            child = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                env={**os.environ, **environment},
                start_new_session=True,
            )
        except OSError as error:
            raise FluidError(f"cannot run {python}: {error.strerror}") from None
        try:
            status = child.wait()
        finally:
            _end_session(child)
        log.seek(0)
        ending = "\n".join(log.read().strip().splitlines()[-12:])
    if status and "No module named 'paddle" in ending:
        raise FluidError(f"{python} has no working Paddle: {ending.splitlines()[-1]}")
    if status:
        raise FluidError(f"{who}, in {python}, failed to run the {what}:\n{ending}")


def _end_session(child: subprocess.Popen[Any]) -> None:
    if sys.platform == "win32":
        child.kill()
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
