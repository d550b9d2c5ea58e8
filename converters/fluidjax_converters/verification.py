"""Running a model in real Paddle too, and finding the first op at which the two differ."""

import contextlib
import dataclasses
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats.archives import is_archive, unpacked
from fluidjax.formats.checkpoints import save_variables
from fluidjax.formats.discovery import find_combined, find_program
from fluidjax.formats.files import Content, content_of, has_file
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Program
from fluidjax.ir.passes.prune import prune_program
from fluidjax_converters.checking import plain
from fluidjax_converters.comparison import TOLERANCE, Difference, Value, compare
from fluidjax_converters.samples import Shapes, run_sample
from fluidjax_converters.sources import Feed, PathLike, Source, is_training, read_source

_SCRIPT = Path(__file__).with_name("paddle_side.py")


@dataclasses.dataclass(frozen=True)
class Divergence:
    """The first op whose output differs. `index` counts the ops between feeds and fetches."""

    index: int
    type: str
    description: str
    difference: Difference


@dataclasses.dataclass(frozen=True)
class Verification:
    paddle_version: str
    compared: int
    fetches: Sequence[Difference]
    divergence: Divergence | None

    @property
    def passed(self) -> bool:
        return self.divergence is None and all(fetch.passed for fetch in self.fetches)


def verify(
    path: PathLike,
    paddle_python: PathLike,
    *,
    fetches: Sequence[str] | None = None,
    inputs: Feed | None = None,
    input_shapes: Shapes | None = None,
    tolerance: float = TOLERANCE,
) -> Verification:
    """Compare every value of the model's first block with what the given Python's Paddle gives."""
    program, params = read_source(path, None, needs_params=True)
    if is_training(program):
        raise FluidError(
            f"{path} is a training program. Make a model of it with convert --to fluid"
        )
    source = Source(program, params, None, fetches)
    feed, results = run_sample(source, inputs or {}, input_shapes or {})
    watched, watches = _watching(prune_program(program, list(feed), source.fetch_names))
    names = list(dict.fromkeys([*watches, *source.fetch_names]))
    version, theirs = _run_in_paddle(Path(path), watched, params, feed, names, paddle_python)
    finals = [
        compare(name, ours, theirs.get(name, []), tolerance)
        for name, ours in zip(source.fetch_names, results, strict=True)
    ]
    shared = [name for name in watches if name in theirs]
    everything = Source(watched, params, list(feed), shared).run(feed) if shared else []
    for name, ours in zip(shared, everything, strict=True):
        index, variable, type, description = watches[name]
        difference = compare(variable, _without_lod(ours), _without_lod(theirs[name]), tolerance)
        if not difference.passed:
            divergence = Divergence(index, type, description, difference)
            return Verification(version, len(shared), finals, divergence)
    return Verification(version, len(shared), finals, None)


def _without_lod(value: Value) -> Value:
    """Kernels differ in the LoD that they leave on values where nothing reads it."""
    return [(array, []) for array, _ in value]


def _watching(program: Program) -> tuple[Program, dict[str, tuple[int, str, str, str]]]:
    """A copy in which each result that is used can be fetched, even if it is later overwritten.

    Also returns, for each name to fetch, its op's index, its variable, and its op's type and text.
    """
    watched, fetches = program.copy(), program.fetch_names
    block = watched.global_block()
    ops = block.ops = [op for op in block.ops if op.type not in ("feed", "fetch")]
    for name in ("feed", "fetch"):
        block.remove_var(name)
    read = {*fetches, *(n for b in watched.blocks for op in b.ops for n in op.input_arg_names)}
    last_writer = {name: op for op in ops for name in op.output_arg_names}
    block.ops, watches = [], {}
    for index, op in enumerate(ops):
        block.ops.append(op)
        # What a branch writes has no value unless it is taken.
        for name in () if op.type.startswith("conditional_block") else op.output_arg_names:
            variable, copy = block.find_var(name), name
            if name not in read or not variable or variable.kind != Kind.LOD_TENSOR:
                continue
            if last_writer[name] is not op:
                copy = f"{name}@AFTER_{index}"
                block.add_var(copy, variable.shape, variable.numpy_dtype)
                block.add_op("assign", {"X": [name]}, {"Out": [copy]})
            watches[copy] = index, name, op.type, repr(op)
    return watched, watches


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


def _run_in_paddle(
    path: Path,
    program: Program,
    params: Mapping[str, Any],
    feed: Feed,
    names: Sequence[str],
    python: PathLike,
) -> tuple[str, dict[str, Value]]:
    block, pairs = program.global_block(), plain(feed)
    for name, value in params.items():  # a combined file loads only as a whole
        if not any(name in other.vars for other in program.blocks):
            block.add_var(name, value.shape, value.dtype, persistable=True)
    with tempfile.TemporaryDirectory(prefix="fluidjax-") as name:
        folder = Path(name)
        (folder / "program").write_bytes(program.serialize_to_string())
        np.savez(folder / "feed.npz", *(array for array, _ in pairs.values()))
        with _parameter_files(path.expanduser(), params, folder / "saved") as (saved, combined):
            request = {
                "folder": str(saved.resolve()),
                "combined": combined,
                "params": list(params),
                "feed": [(name, lod) for name, (_, lod) in pairs.items()],
                "fetches": names,
            }
            (folder / "request.json").write_text(json.dumps(request))
            _call(python, folder)
        answer = json.loads((folder / "answer.json").read_text())
        return answer["version"], {
            name: [(np.load(folder / f"{index}.npy"), lod)]
            for index, (name, lod) in enumerate(zip(names, answer["lods"], strict=True))
            if lod is not None
        }


def _call(python: PathLike, folder: Path) -> None:
    command = [os.path.expanduser(python), str(_SCRIPT), str(folder)]
    try:
        finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise FluidError(f"cannot run {python}: {error.strerror}") from None
    if finished.returncode or not (folder / "answer.json").exists():
        ending = "\n".join(finished.stderr.strip().splitlines()[-12:])
        if "No module named" in ending:
            raise FluidError(f"{python} has no working Paddle: {ending.splitlines()[-1]}")
        raise FluidError(f"Paddle, in {python}, failed to run the model:\n{ending}")
