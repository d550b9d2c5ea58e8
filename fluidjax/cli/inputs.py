"""The data that a command is given, and the shapes to generate."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from fluidjax.errors import FeedError
from fluidjax.formats import arrays
from fluidjax.formats.files import listing
from fluidjax.workflows.inputs.options import Reading
from fluidjax.workflows.inputs.sources import kind_of

if TYPE_CHECKING:
    from fluidjax.data import DataFeed


def open_data(
    files: Sequence[str] | None,
    inputs: Sequence[str] | None,
    names: Sequence[str],
    reading: Reading,
    desc: Path | None,
    batch_size: int | None,
    allow_pipe_command: bool,
    allow_trailing_slots: bool,
) -> Any:
    """Slot files as a feed, NumPy files as values by name, and images or tables as their paths."""
    if desc is not None:
        return _open_slots(
            desc, files, inputs, batch_size, allow_pipe_command, allow_trailing_slots
        )
    specs = [*(files or ()), *(inputs or ())]
    split = [_split(spec, names) for spec in specs]
    paths = [str(path) for _, path in split]
    if kind_of(paths, reading) == "arrays":
        return read_inputs(specs, names)
    if unknown := [name for name, _ in split if name not in (None, *names)]:
        raise FeedError(f"there is no input {unknown[0]!r}; the inputs are {list(names)}")
    return paths


def _open_slots(
    desc: Path,
    files: Sequence[str] | None,
    inputs: Sequence[str] | None,
    batch_size: int | None,
    allow_pipe_command: bool,
    allow_trailing_slots: bool,
) -> "DataFeed":
    if inputs or not files:
        raise FeedError("--desc takes slot files as arguments, and no --input")
    from fluidjax.data import open_feed  # its parser is slow to import

    # Only the text feeds have the option.
    options: dict[str, Any] = {"allow_trailing_slots": True} if allow_trailing_slots else {}
    return open_feed(
        desc, files, batch_size=batch_size, allow_pipe_command=allow_pipe_command, **options
    )


def read_inputs(
    specs: Sequence[str] | None, feed_names: Sequence[str] | None = None
) -> dict[str, Any]:
    """The arrays and `Ragged` values that `--input` names.

    With `feed_names`, a lone .npy needs no name if there is one input, and what a .npz holds
    besides the inputs is left out.
    """
    found: dict[str, Any] = {}
    for spec in specs or ():
        name, path = _split(spec, feed_names or ())
        for key, array in _read_input(name, path, feed_names).items():
            if key in found:
                raise FeedError(f"{key!r} is given twice, the second time by {path}")
            found[key] = array
    return arrays.assemble(found, feed_names or ())


def _split(spec: str, feed_names: Sequence[str]) -> tuple[str | None, Path]:
    """Both a name and a path may hold `=`."""
    name = next((name for name in feed_names if spec.startswith(f"{name}=")), None)
    if name is None and "=" in spec and not os.path.exists(spec):
        name = spec.partition("=")[0]
    return name, Path(os.path.expanduser(spec if name is None else spec[len(name) + 1 :]))


def _read_input(name: str | None, path: Path, feed_names: Sequence[str] | None) -> dict[str, Any]:
    def is_input(key: str) -> bool:
        return feed_names is None or key in feed_names or arrays.owner(key) in feed_names

    if name is not None and not is_input(name):
        raise FeedError(f"there is no input {name!r}; the inputs are {list(feed_names or ())}")
    held = _read_arrays(path, feed_names or () if name is None else [name])
    if name is None:
        inputs = {key: array for key, array in held.items() if key and is_input(key)}
        if inputs:
            return inputs
        if feed_names is None or len(feed_names) != 1:
            known = f" The inputs are {list(feed_names)}." if feed_names else ""
            if len(held) > 1:
                raise FeedError(
                    f"{path} holds no input, only {listing(map(repr, held), 12)}.{known} "
                    f"Choose each with --input NAME={path}:KEY"
                )
            raise FeedError(f"say which input {path} is for, as in --input NAME={path}.{known}")
        name = feed_names[0]
    owners = list(dict.fromkeys(key if key == name else arrays.owner(key) for key in held))
    if name not in owners and len(owners) != 1:
        raise FeedError(f"{path} has no array {name!r}, only {listing(map(repr, held)) or 'none'}")
    chosen = name if name in owners else owners[0]
    parts = (key for key in held if chosen in (key, arrays.owner(key)))
    return {name + key.removeprefix(chosen): held[key] for key in parts}


def _read_arrays(path: Path, wanted: Sequence[str]) -> dict[str, Any]:
    """What a file holds, or one value of it if the path ends in `:KEY`."""
    file, marker, key = str(path).partition(".npz:")
    if not marker or os.path.exists(path):
        return arrays.read_arrays(path, wanted)
    held = arrays.read_arrays(f"{file}.npz", [key])
    if key not in held:
        raise FeedError(f"{file}.npz has no array {key!r}, only {listing(map(repr, held), 12)}")
    return {name: array for name, array in held.items() if key in (name, arrays.owner(name))}


def parse_shapes(specs: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    """The shapes that `--input-shape` gives, as `x=1,3,8,8`, `x=1x3x8x8` or `x=[1, 3, 8, 8]`."""
    shapes = {}
    for spec in specs or ():
        name, _, text = spec.rpartition("=")
        sizes = [size for size in re.split(r"[\s,x]+", text.strip("[]() ")) if size]
        if not name or not all(size.isdecimal() for size in sizes):
            raise typer.BadParameter(
                f"{spec!r} is not a name and its sizes, as in image=1,3,224,224",
                param_hint="--input-shape",
            )
        shapes[name] = tuple(map(int, sizes))
    return shapes


def possible_paths(spec: str) -> list[str]:
    """The files that an `--input` could mean, whichever `=` ends its name."""
    tails = (spec[match.end() :] for match in re.finditer(r"^|=", spec))
    return [os.path.expanduser(re.sub(r"(?<=\.npz):.*", "", tail)) for tail in tails]
