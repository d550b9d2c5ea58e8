import threading

import numpy as np

from fluidjax import data
from fluidjax.values import Ragged

STREAM, MEMORY = "MultiSlotDataFeed", "MultiSlotInMemoryDataFeed"
BOX, BINARY = "PaddleBoxDataFeed", "MultiSlotFileInstantDataFeed"


def slot(name, type="uint64", shape=None, used=True):
    dense = {} if shape is None else {"is_dense": True, "shape": shape}
    return {"name": name, "type": type, "is_used": used, **dense}


def desc(name, *slots, **fields):
    return data.DataFeedDesc(name=name, multi_slot_desc={"slots": slots}, **fields)


def write(folder, content, name="part.txt"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def plain(batch):
    """Each slot as one flat list per instance."""
    return {
        name: [
            np.ravel(rows).tolist()
            for rows in (value.to_sequences() if isinstance(value, Ragged) else value)
        ]
        for name, value in batch.items()
    }


def column(batches, name):
    return [values for batch in batches for values in plain(batch)[name]]


def reader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("fluidjax-")]
