"""`--to safetensors` and `--to npz`: weights alone, and reading them back.

Both hold one array per variable, under its name. What does not fit that (a LoD, sparse rows, a
name or a dtype that the format cannot take) is described by a versioned manifest, which is JSON
in the metadata of a safetensors file or in the comment of a zip file.
"""

import contextlib
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from fluidjax.errors import FluidError, FormatError, UnsupportedError
from fluidjax.formats.arrays import read_arrays, write_archive
from fluidjax.formats.checkpoints import read_checkpoint
from fluidjax.formats.files import opened, stays_inside
from fluidjax.values import Ragged, SparseRows

_MANIFEST, _VERSION = "fluidjax", 1
_LONGEST_COMMENT = 0xFFFF
_DAMAGE = (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError)


def write_safetensors(path: Path, values: Mapping[str, Any], *, plain: bool = False) -> None:
    """With `plain`, refuse what only the manifest could restore."""
    arrays, manifest = _flatten(values, zipped=False)
    if manifest and plain:
        raise UnsupportedError(f"safetensors cannot hold {next(iter(manifest))!r} as it is")
    # Older releases of safetensors write a header that nothing reads, if it is all metadata.
    metadata = {_MANIFEST: _serialized(manifest)} if arrays else None
    try:
        path.write_bytes(safetensors.numpy.save(arrays, metadata))
    except safetensors.SafetensorError as error:
        raise UnsupportedError(f"safetensors cannot hold these weights: {error}") from None


def write_npz(path: Path, values: Mapping[str, Any]) -> None:
    arrays, manifest = _flatten(values, zipped=True)
    comment = _serialized(manifest).encode()
    if len(comment) > _LONGEST_COMMENT:
        raise UnsupportedError("npz cannot describe so many unusual variables; use safetensors")
    with path.open("wb") as file:
        write_archive(file, arrays, comment)


def _serialized(manifest: Mapping[str, Any]) -> str:
    return json.dumps({"version": _VERSION, "variables": manifest})


def _flatten(values: Mapping[str, Any], zipped: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    arrays: dict[str, Any] = {}
    manifest: dict[str, Any] = {}

    def put(wish: str, array: Any, owns_name: bool = False) -> str:
        unsafe = wish == "__metadata__"
        if zipped:
            unsafe = not (stays_inside(wish) and wish.isprintable()) or "\\" in wish
            unsafe |= wish.endswith(".npy")
        key = re.sub(r"[^\w@-]", "_", wish) + "_" if unsafe else wish
        while key in arrays or (key in values and not (owns_name and key == wish)):
            key += "_"
        arrays[key] = np.array(array, order="C", copy=None)
        return key

    for name, value in values.items():
        entry: dict[str, Any] = {}
        if isinstance(value, Ragged):
            entry["offsets"] = [put(f"{name}@offsets", level) for level in value.offsets]
        elif isinstance(value, SparseRows):
            entry |= {"rows": put(f"{name}@rows", value.rows), "height": value.height}
        array = np.asarray(value.values if entry else value)
        if zipped and array.dtype == jnp.bfloat16:
            array, entry["bfloat16"] = array.astype(np.float32), True
        if (key := put(name, array, owns_name=True)) != name or entry:
            manifest[name] = entry | {"values": key}
    return arrays, manifest


def _unflatten(arrays: Mapping[str, Any], manifest: str | None) -> dict[str, Any]:
    values, restored = dict(arrays), dict[str, Any]()
    described: Any = json.loads(manifest) if manifest else {"version": _VERSION, "variables": {}}
    if described["version"] != _VERSION:
        raise FormatError(f"its manifest has version {described['version']}; upgrade fluidjax")
    for name, entry in described["variables"].items():
        array = values.pop(entry["values"])
        array = array.astype(jnp.bfloat16) if entry.get("bfloat16") else array
        if "offsets" in entry:
            array = Ragged.from_offsets(array, [values.pop(key) for key in entry["offsets"]])
        elif "rows" in entry:
            array = SparseRows(values.pop(entry["rows"]), array, entry["height"])
        restored[name] = array
    return values | restored


def format_of(path: Path) -> str | None:
    """The name of the format, if safetensors or npz is what `path` holds or is named as."""
    if not path.is_file():
        return None
    if path.suffix in (".safetensors", ".npz"):
        return path.suffix[1:]
    with opened(path) as file:
        head = file.read(9)
    if head[8:] == b"{" and 0 < int.from_bytes(head[:8], "little") < path.stat().st_size:
        return "safetensors"
    if head.startswith(b"PK"):
        # Whoever reads a damaged zip next will say what is wrong with it.
        with (
            contextlib.suppress(zipfile.BadZipFile, ValueError, RuntimeError),
            zipfile.ZipFile(path) as archive,
        ):
            return "npz" if all(name.endswith(".npy") for name in archive.namelist()) else None
    return None


def read_weights(path: Path) -> dict[str, Any]:
    """The variables in a safetensors or npz file, or in any of Paddle's checkpoints."""
    path = path.expanduser()
    if (kind := format_of(path)) is None:
        return dict(read_checkpoint(path).values)
    arrays = read_arrays(path) if kind == "npz" else {}
    try:
        if kind == "npz":
            with zipfile.ZipFile(path) as archive:
                ours = archive.comment.startswith(b'{"version"')
                return _unflatten(arrays, archive.comment.decode() if ours else None)
        with safetensors.safe_open(path, "numpy") as file:
            manifest = (file.metadata() or {}).get(_MANIFEST)
        return _unflatten(safetensors.numpy.load_file(path), manifest)
    except (*_DAMAGE, zipfile.BadZipFile, FluidError) as error:
        raise FormatError(f"cannot read {path} as {kind}: {error}") from None
