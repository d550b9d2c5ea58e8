"""The folder of a training run: `checkpoints/step-N/`, `model/`, the logs and their picture."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.files import PathLike, has_file, listing, opened, reporting
from fluidjax.formats.strict_json import to_json
from fluidjax.formats.variables import needed_names, saved_variables
from fluidjax.ir import Program
from fluidjax.runtime.state import TrainState, write_state
from fluidjax.runtime.tiers import History
from fluidjax.spelling import option
from fluidjax.workflows.training.validation import Result, best_of

if sys.platform != "win32":
    import fcntl

_RUN, _VERSION = "fluidjax-run.json", 1
_FALL_BACK = "Delete that checkpoint to resume from the one before"
_LOG_START = b'{"version": %d, "step": 1, "epoch": 1, "loss": ' % _VERSION


@dataclasses.dataclass
class Progress:
    """How far a run has come.

    Attributes:
        step: How many steps have been taken.
        epoch: How many passes over the data came before the present one.
        position: Where the next batch of this pass starts, as the data describes it.
    """

    step: int = 0
    epoch: int = 0
    position: Any = None


def check_whole(checkpoint: Path, program: Program) -> None:
    desc = program.to_proto()
    needed = sorted(needed_names(desc) & saved_variables(desc).keys())
    if lost := [name for name in needed if not has_file(checkpoint, name)]:
        raise FormatError(f"{checkpoint} has lost {listing(map(repr, lost))}. {_FALL_BACK}")


class RunFolder:
    """What a run keeps on disk. Use it inside `claimed`.

    Args:
        settings: All that must stay the same for a checkpoint to be resumed.
        keep: How many checkpoints to keep, besides the best.

    Attributes:
        validations: The result of each so far.
    """

    def __init__(self, path: PathLike, settings: Mapping[str, Any], keep: int) -> None:
        self.path = Path(os.path.expanduser(path))
        self.model, self.log = self.path / "model", self.path / "log.jsonl"
        self.validation_log, self.curves = self.path / "validation.jsonl", self.path / "curves.png"
        self.validations: list[Result] = []
        self._settings, self._keep = json.loads(to_json(settings)), keep
        # The length of the log's whole lines, and a line that the disk had no room for.
        self._log_bytes, self._unlogged = 0, ""

    def checkpoint_at(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        folders = self.path.glob("checkpoints/step-*")
        numbered = (folder for folder in folders if re.fullmatch(r"step-\d+", folder.name))
        return sorted(numbered, key=lambda folder: int(folder.name.removeprefix("step-")))

    @contextlib.contextmanager
    def claimed(self, *, resume: bool) -> Iterator[None]:
        """Keep other runs out, by a lock on the log. Nothing of an earlier run is overwritten."""
        self.check_free(resume)
        with self._open_log() as self._file:
            self.check_free(resume)  # another run may have ended since
            yield

    def check_free(self, resume: bool) -> None:
        elsewhere = f"another {option('output')}"
        if self.checkpoints():
            if not resume:
                advice = f"Add {option('resume', True)}, or choose {elsewhere}"
                raise FluidError(f"{self.path} holds an earlier run. {advice}")
        elif taken := list(filter(Path.exists, [self.model, self.validation_log, self.curves])):
            raise FluidError(f"{taken[0]} already exists. Choose {elsewhere}")
        elif self._log_is_foreign():
            raise FluidError(f"{self.log} is not the log of a run. Choose {elsewhere}")

    def _open_log(self) -> BinaryIO:
        with reporting("write", self.log):
            self.path.mkdir(parents=True, exist_ok=True)
            file = self.log.open("a+b", buffering=0)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            try:
                if sys.platform != "win32":
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise FluidError(f"another run is training in {self.path}") from None
        return file

    def start(self, history: History) -> tuple[Path | None, Progress]:
        """The checkpoint to carry on from, if there is one. `history` gets that of its steps."""
        last = self.checkpoints()[-1:]
        return (last[0], self._read(last[0] / _RUN, history)) if last else (None, Progress())

    def _log_is_foreign(self) -> bool:
        """A run that stopped before its first checkpoint leaves a log that may be replaced."""
        if not self.log.exists():
            return False
        with opened(self.log) as file:
            return not _LOG_START.startswith(file.read(len(_LOG_START)))

    def _read(self, file: Path, history: History) -> Progress:
        try:
            run = json.loads(file.read_bytes())
            if run["version"] != _VERSION:
                raise FormatError(f"{file} has version {run['version']}; upgrade fluidjax")
            settings, self._log_bytes = dict(run["settings"]), int(run["log_bytes"])
            self._unlogged = str(run.get("unlogged", ""))
            self.validations = list(map(dict, run.get("validations", ())))
            history.restore(run)
            progress = Progress(int(run["step"]), int(run["epoch"]), run["position"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FormatError(f"{file} is damaged: {error!r}. {_FALL_BACK}") from None
        for name in settings | self._settings:
            then, now = settings.get(name), self._settings.get(name)
            subject = name.removesuffix("_checksum")
            if then == now or (subject != name and then is None):  # 0.1.0 kept no checksums
                continue
            change = "has changed" if subject != name else f"was {then}, and is now {now}"
            raise FluidError(
                f"{file.parent} cannot be resumed: its {subject.replace('_', ' ')} {change}. "
                f"A new run can start from its weights, as {option('init')}"
            )
        return progress

    def rewind_log(self) -> None:
        """Drop the steps that came after the checkpoint, and will be taken again."""
        with reporting("write", self.log):
            self._file.seek(0)
            self._log_bytes = self._file.read().rfind(b"\n", 0, self._log_bytes) + 1
            self._file.truncate(self._log_bytes)
        self._append(self._unlogged)

    def write_log(self, record: Mapping[str, Any]) -> None:
        self._append(f"{to_json({'version': _VERSION, **record})}\n")

    def _append(self, line: str) -> None:
        self._unlogged, rest = line, line.encode()
        with reporting("write", self.log):
            try:
                while rest:  # a disk that is nearly full takes a part
                    rest = rest[self._file.write(rest) :]
            except OSError:
                self._file.truncate(self._log_bytes)
                raise
        self._log_bytes, self._unlogged = self._log_bytes + len(line), ""

    def save(
        self, program: Program, state: TrainState, progress: Progress, history: History
    ) -> Path:
        """Add a checkpoint, and only then remove old ones."""
        run = {
            "version": _VERSION,
            **vars(progress),
            **history.to_json(),
            "settings": self._settings,
            "log_bytes": self._log_bytes,
            "unlogged": self._unlogged,
            "validations": self.validations,
        }
        with reporting("write", self.log):
            os.fsync(self._file.fileno())
        folder = self.checkpoint_at(progress.step)
        write_state(folder, program, state, {_RUN: to_json(run) + "\n"})
        for old in self.checkpoints()[: -self._keep]:
            if old != self.best:
                shutil.rmtree(old, ignore_errors=True)
        return folder

    @property
    def best(self) -> Path | None:
        """The checkpoint that did best on the validation data."""
        return self.checkpoint_at(best["step"]) if (best := best_of(self.validations)) else None

    def write_validations(self, *, with_curves: bool) -> None:
        with atomic_file(self.validation_log) as file:
            lines = (to_json({"version": _VERSION, **result}) for result in self.validations)
            file.write("".join(f"{line}\n" for line in lines).encode())
        if with_curves and (best := best_of(self.validations)):
            from fluidjax.workflows.training.curves import draw_curves

            with opened(self.log) as log, atomic_file(self.curves) as file:
                draw_curves(file, log, self.validations, best["step"])
