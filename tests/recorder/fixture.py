"""The file that holds a family's recordings: a JSON index, and one run of bytes for all arrays."""

import json
import pathlib
from collections import namedtuple

import numpy as np

FOLDER = pathlib.Path(__file__).parents[1] / "fixtures" / "ops"
FORMAT = 1

Tensor = namedtuple("Tensor", "array lod")
Sparse = namedtuple("Sparse", "array rows height")
# `state` and `final` are the scope before and after; a step is a feed and the fetched values.
Recording = namedtuple("Recording", "name ops program state steps final random rtol atol")


def save(path, recordings):
    data = bytearray()

    def put(chunk):
        data.extend(chunk)
        return [len(data) - len(chunk), len(data)]

    def encode(value):
        if isinstance(value, bytes):
            return {"@bytes": put(value)}
        if isinstance(value, np.ndarray):
            return {"@array": [value.dtype.str, value.shape, put(value.tobytes())]}
        if isinstance(value, (Tensor, Sparse, Recording)):
            return {"@" + type(value).__name__: encode(list(value))}
        if isinstance(value, dict):
            return {key: encode(item) for key, item in value.items()}
        return [encode(item) for item in value] if isinstance(value, (list, tuple)) else value

    index = json.dumps(encode(recordings), separators=(",", ":")).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    chunks = {"index": np.frombuffer(index, np.uint8), "data": np.frombuffer(data, np.uint8)}
    np.savez_compressed(str(path), format=FORMAT, **chunks)


def load(path):
    with np.load(str(path)) as file:
        if file["format"] != FORMAT:
            raise ValueError(f"{path} has format {file['format']}, not {FORMAT}: record it again")
        index, data = file["index"].tobytes(), file["data"].tobytes()

    def array(dtype, shape, span):
        return np.frombuffer(data[slice(*span)], dtype).reshape(shape).copy()

    makers = {"@bytes": lambda start, end: data[start:end], "@array": array}
    makers.update({"@" + kind.__name__: kind for kind in (Tensor, Sparse, Recording)})

    def decode(entry):
        tag = next(iter(entry), None)
        return makers[tag](*entry[tag]) if tag in makers else entry

    return json.loads(index, object_hook=decode)


def load_all(folder=FOLDER):
    """Every recording in `folder`, by `family-version-case`."""
    paths = sorted(pathlib.Path(folder).glob("*.npz"))
    return {f"{path.stem}-{each.name}": each for path in paths for each in load(path)}
