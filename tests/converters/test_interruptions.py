"""A conversion over an earlier one, stopped at each of its calls to the file system."""

import contextlib
import errno
import itertools
import sys

import numpy as np
import pytest

from fluidjax.errors import FormatError
from fluidjax.formats.atomic import finish_saves
from fluidjax_converters import convert
from tests.converters.helpers import linear
from tests.formats.support import files_of

FORMATS = ["jax", "fluid", "stablehlo", "safetensors", "npz"]
TAKE_SPACE = {"mkdir", "write", "flush", "sendfile", "copy_file_range"}
CHANGE_FILES = TAKE_SPACE | {"open", "replace", "rename", "unlink", "rmdir", "fsync"}


@contextlib.contextmanager
def before_each(calls, action):
    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in calls:
            action()

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def convert_version(number, to, folder):
    """The versions differ in their weights and, by the name of their result, in their programs."""
    program, _ = linear()
    block = program.global_block()
    block.add_var(f"y{number}", (-1, 2))
    block.add_op("relu", {"X": ["y"]}, {"Out": [f"y{number}"]})
    program.set_interface(["x"], [f"y{number}"])
    weights = {"w": np.full((2, 2), number, "f")}
    mlir = folder / "text" if to == "stablehlo" else None
    convert(program, to, folder / "out", weights=weights, mlir=mlir, force=True, check=False)


def left_by_kills(to, folder):
    """A process that is killed leaves the files as they were before its next call."""
    states = set()
    with before_each(CHANGE_FILES, lambda: states.add(frozenset(files_of(folder).items()))):
        convert_version(2, to, folder)
    return list(map(dict, states))


def restore(state, folder):
    for name, content in state.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("to", FORMATS)
def test_a_kill_leaves_the_old_output_or_the_new(tmp_path, to):
    folder = tmp_path / "real"
    convert_version(1, to, folder)
    old, states, new = files_of(folder), left_by_kills(to, folder), files_of(folder)
    assert old != new and len(states) > 2
    for index, state in enumerate(states):
        restore(state, copy := tmp_path / str(index))
        finish_saves(copy / "out")
        found = {name: data for name, data in files_of(copy).items() if "-draft-" not in name}
        if to == "stablehlo":  # two outputs, each of which is replaced on its own
            assert all(found[name] in (old[name], new[name]) for name in old)
        else:
            assert found in (old, new)


def test_a_package_that_a_kill_left_half_replaced_does_not_load(tmp_path, converted):
    convert_version(1, "jax", tmp_path / "real")
    old = files_of(tmp_path / "real")
    mixed = next(
        state
        for state in left_by_kills("jax", tmp_path / "real")
        if [state[name] == old[name] for name in ("out/model.py", "out/weights.safetensors")]
        in ([True, False], [False, True])
    )
    restore(mixed, tmp_path / "mixed")
    program, weights = linear()
    ops = converted(program, **weights).ops
    with pytest.raises(ops.FormatError, match="was interrupted"):
        ops.read_weights(tmp_path / "mixed/out/weights.safetensors")


@pytest.mark.parametrize("to", FORMATS[1:])  # "jax" is a folder as "fluid" is, and slow to repeat
def test_a_full_disk_leaves_the_old_output(tmp_path, to):
    convert_version(1, to, tmp_path)
    old, refused = files_of(tmp_path), 0
    for room in itertools.count():
        calls = itertools.count()

        def fill(calls=calls, room=room):
            if next(calls) == room:
                raise OSError(errno.ENOSPC, "No space left on device")

        try:
            with before_each(TAKE_SPACE, fill):
                convert_version(2, to, tmp_path)
        except FormatError as error:
            assert "No space left" in str(error) and files_of(tmp_path) == old
            refused += 1
        else:  # the call was not needed, as with making a folder that exists
            assert files_of(tmp_path) != old
            restore(old, tmp_path)
        if next(calls) <= room:
            break
    assert refused > 2
