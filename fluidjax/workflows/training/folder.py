"""The folder of a training run: `checkpoints/step-N/`, `log.jsonl` and `model/`."""

import dataclasses
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.files import opened, reporting
from fluidjax.formats.strict_json import to_json
from fluidjax.ir import Program
from fluidjax.runtime.state import TrainState, write_state
from fluidjax.values.buckets import Bucket

_RUN, _VERSION = "fluidjax-run.json", 1
_LOG_START = b'{"version": %d, "step": 1, "epoch": 1, "loss": ' % _VERSION


def log_line(record: Mapping[str, Any]) -> bytes:
    return f"{to_json({'version': _VERSION, **record})}\n".encode()


@dataclasses.dataclass
class Progress:
    """How far a run has come.

    Attributes:
        step: How many steps have been taken.
        epoch: How many passes over the data came before the present one.
        position: Where the next batch of this pass starts, as the data describes it.
        buckets: Those of the `Stepper`.
    """

    step: int = 0
    epoch: int = 0
    position: Any = None
    buckets: list[Bucket] = dataclasses.field(default_factory=list)


class RunFolder:
    """
    Args:
        settings: All that must stay the same for a checkpoint to be resumed.
        keep: How many checkpoints to keep.
    """

    def __init__(self, path: Path, settings: Mapping[str, Any], keep: int) -> None:
        self.path = Path(os.path.expanduser(path))
        self.model, self.log = self.path / "model", self.path / "log.jsonl"
        self._settings, self._keep = json.loads(to_json(settings)), keep
        self._log_bytes = 0

    def checkpoint_at(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        folders = self.path.glob("checkpoints/step-*")
        numbered = (folder for folder in folders if re.fullmatch(r"step-\d+", folder.name))
        return sorted(numbered, key=lambda folder: int(folder.name.removeprefix("step-")))

    def start(self, *, resume: bool) -> tuple[Path | None, Progress]:
        """The checkpoint to carry on from, if any. Nothing of an earlier run is overwritten."""
        if not (checkpoints := self.checkpoints()):
            if self.model.exists():
                raise FluidError(f"{self.model} already exists. Choose another --output")
            if self._log_is_foreign():
                raise FluidError(f"{self.log} is not the log of a run. Choose another --output")
            return None, Progress()
        if not resume:
            raise FluidError(
                f"{self.path} holds an earlier run. Add --resume, or choose another --output"
            )
        return checkpoints[-1], self._read(checkpoints[-1] / _RUN)

    def _log_is_foreign(self) -> bool:
        """A run that stopped before its first checkpoint leaves a log that may be replaced."""
        if not self.log.exists():
            return False
        with opened(self.log) as file:
            return not _LOG_START.startswith(file.read(len(_LOG_START)))

    def _read(self, file: Path) -> Progress:
        try:
            run = json.loads(file.read_bytes())
            if run["version"] != _VERSION:
                raise FormatError(f"{file} has version {run['version']}; upgrade fluidjax")
            settings, self._log_bytes = dict(run["settings"]), int(run["log_bytes"])
            buckets = [Bucket(*(tuple(map(tuple, part)) for part in b)) for b in run["buckets"]]
            progress = Progress(int(run["step"]), int(run["epoch"]), run["position"], buckets)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FormatError(
                f"{file} is damaged: {error!r}. Delete its folder to resume from the one before"
            ) from None
        for name in settings | self._settings:
            if (then := settings.get(name)) != (now := self._settings.get(name)):
                raise FluidError(
                    f"{file.parent} cannot be resumed: its {name.replace('_', ' ')} was {then}, "
                    f"and is now {now}. To start a new run from its weights, give it as --init"
                )
        return progress

    def open_log(self) -> BinaryIO:
        """The log, less the steps that came after the checkpoint and will be taken again."""
        with reporting("write", self.log):
            self.path.mkdir(parents=True, exist_ok=True)
            file = self.log.open("ab", buffering=0)
            file.truncate(min(self._log_bytes, self.log.stat().st_size))
        return file

    def save(self, program: Program, state: TrainState, progress: Progress) -> Path:
        """Add a checkpoint, and only then remove old ones."""
        run = {
            "version": _VERSION,
            **vars(progress),
            "buckets": [(bucket.sizes, bucket.bounds) for bucket in progress.buckets],
            "settings": self._settings,
            "log_bytes": self.log.stat().st_size if self.log.exists() else 0,
        }
        folder = self.checkpoint_at(progress.step)
        write_state(folder, program, state, {_RUN: to_json(run) + "\n"})
        for old in self.checkpoints()[: -self._keep]:
            shutil.rmtree(old, ignore_errors=True)
        return folder
