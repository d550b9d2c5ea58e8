"""The ops through which a program pulls its own batches from a Python reader."""

from typing import Any

from fluidjax.errors import FluidError, OpError
from fluidjax.ops.registry import op

_ON_HOST = "it takes its batches from Python"


class EOFException(FluidError):
    """A reader has no more batches. Reset it, and start it again for another pass."""


@op(
    "create_py_reader",
    inputs="blocking_queue",
    host=_ON_HOST,
    ignores="shape_concat ranks lod_levels dtypes need_check_feed use_data_config "
    "device_index device_count",
)
def create_py_reader(queue: Any) -> Any:
    return queue


@op("create_double_buffer_reader", inputs="UnderlyingReader", host=_ON_HOST, ignores="place")
def create_double_buffer_reader(reader: Any) -> Any:
    # Every reader already runs ahead on a thread of its own.
    return reader


@op(
    "read",
    inputs="Reader",
    outputs="Out*",
    host=_ON_HOST,
    effects=True,
    ignores="infer_out drop_last throw_eof_exp",
)
def read(reader: Any) -> list[Any]:
    if not hasattr(reader, "next_batch"):
        raise OpError("the variable holds no reader; make one with py_reader or a DataLoader")
    batch: list[Any] = reader.next_batch()
    return batch
