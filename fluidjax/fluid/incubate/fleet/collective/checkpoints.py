"""Fleet's checkpoints: numbered folders, each with the variables and the last finished epoch."""

import dataclasses
import json
import os
import shutil
from pathlib import Path
from typing import Any

from fluidjax.errors import FormatError, UnsupportedError
from fluidjax.fluid import io
from fluidjax.formats.atomic import atomic_folder
from fluidjax.formats.files import PathLike
from fluidjax.parallel import processes

_PREFIX, _VARIABLES, _STATUS = (
    "__paddle_fleet_checkpoint__.",
    "_paddle_fleet_param__",
    "fleet_train_status",
)


@dataclasses.dataclass(init=False)
class TrainStatus:
    """The last epoch that has been finished."""

    _epoch_no: int

    def __init__(self, epoch_no: int = -1) -> None:
        self._epoch_no = epoch_no

    def next(self) -> int:
        return self._epoch_no + 1


def require_local(fs: Any) -> None:
    if fs is not None and fs.need_upload_download():
        raise UnsupportedError("checkpoints go to a folder; mount the remote file system instead")


def _numbers(root: PathLike) -> list[int]:
    endings = (entry.name.removeprefix(_PREFIX) for entry in Path(root).glob(f"{_PREFIX}*"))
    return sorted(int(ending) for ending in endings if ending.isdecimal())


def _folder(root: PathLike, number: int) -> Path:
    return Path(root, f"{_PREFIX}{number}")


def save(executor: Any, root: PathLike, status: TrainStatus, program: Any) -> None:
    with atomic_folder(_folder(root, max(_numbers(root), default=-1) + 1)) as draft:
        io.save_persistables(executor, os.fspath(draft), program, _VARIABLES)
        (draft / _STATUS).write_text(json.dumps({"epoch_no": int(status._epoch_no)}))


def load(executor: Any, root: PathLike, program: Any) -> TrainStatus | None:
    """All trainers load the checkpoint that is the last for the first of them."""
    number = processes.barrier("load_check_point", max(_numbers(root), default=None))[0]
    if number is None:
        return None
    file = _folder(root, number) / _STATUS
    try:
        status = TrainStatus(int(json.loads(file.read_bytes())["epoch_no"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FormatError(f"{file} cannot be read, and every trainer needs it: {error!r}") from None
    io.load_persistables(executor, os.fspath(file.parent), program, _VARIABLES)
    return status


def keep_last(root: PathLike, count: int) -> None:
    for number in _numbers(root)[:-count]:
        shutil.rmtree(_folder(root, number))
