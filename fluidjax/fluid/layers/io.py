"""Reader variables, through which a program pulls its own batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidjax import ir
from fluidjax.fluid import unique_name
from fluidjax.fluid.data_feeder import FeedValueError, Reader
from fluidjax.fluid.framework import (
    Block,
    Program,
    Variable,
    default_main_program,
    default_startup_program,
)
from fluidjax.fluid.layers.builder import apply
from fluidjax.fluid.layers.tensor import data as data
from fluidjax.fluid.reader_queue import ReaderQueue
from fluidjax.formats import framework_pb2 as pb
from fluidjax.formats.kinds import Kind
from fluidjax.ir.program import dtype_code
from fluidjax.runtime.scope import global_scope

__all__ = ["create_py_reader_by_data", "double_buffer", "load", "py_reader", "read_file"]

# Programs built under separate `unique_name.guard`s share a scope, but must not share a reader.
_unused_name = unique_name.UniqueNameGenerator()


class ReaderVariable(Variable):
    """A variable that holds a reader. A pass lasts from `start` to `EOFException` and `reset`."""

    queue: ReaderQueue

    def decorate_batch_generator(self, func: Reader) -> None:
        self.queue.set_batches(func)

    def decorate_sample_list_generator(self, paddle_reader: Reader) -> None:
        self.queue.set_sample_lists(paddle_reader)

    decorate_tensor_provider = decorate_batch_generator
    decorate_paddle_reader = decorate_sample_list_generator

    def start(self) -> None:
        self.queue.start()

    def reset(self) -> None:
        self.queue.reset()


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> ReaderVariable:
    """A reader of batches with these shapes and dtypes. `read_file` gives their variables."""
    lod_levels = [0] * len(shapes) if lod_levels is None else lod_levels
    if not len(shapes) == len(dtypes) == len(lod_levels):
        raise FeedValueError("py_reader needs as many dtypes and lod_levels as shapes")
    scratch = Program().global_block()
    fields = [
        scratch.create_var(name=f"field {at}", shape=shape, dtype=dtype, lod_level=lod_level)
        for at, (shape, dtype, lod_level) in enumerate(zip(shapes, dtypes, lod_levels, strict=True))
    ]
    return create_py_reader_by_data(capacity, fields, name, use_double_buffer)


def create_py_reader_by_data(
    capacity: int,
    feed_list: Sequence[ir.Variable],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> ReaderVariable:
    """A reader of batches like the variables of `feed_list`."""
    startup = default_startup_program().current_block()
    return add_reader(ReaderQueue(feed_list, capacity), startup, name, use_double_buffer)


def double_buffer(
    reader: ReaderVariable, place: Any = None, name: str | None = None
) -> ReaderVariable:
    """The same batches under another name. Every reader already runs ahead."""
    block = default_main_program().current_block()
    buffered = _declare(
        block, name or unique_name.generate("create_double_buffer_reader"), reader.queue
    )
    inputs = {"UnderlyingReader": [reader.name]}
    block.add_op("create_double_buffer_reader", inputs, {"Out": [buffered.name]})
    return buffered


def read_file(reader: ReaderVariable) -> Any:
    """The variables that hold the reader's next batch: a list, unless there is only one."""
    block, prefix = default_main_program().current_block(), unique_name.generate("read_file")
    outputs = [
        block.create_var(
            name=unique_name.generate(f"{prefix}.tmp"),
            shape=field.shape,
            dtype=field.numpy_dtype,
            lod_level=field.lod_level,
            stop_gradient=True,
        )
        for field in reader.queue.variables
    ]
    add_read_op(reader, outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def add_read_op(reader: ReaderVariable, outputs: Sequence[ir.Variable]) -> None:
    names = [output.name for output in outputs]
    default_main_program().current_block().add_op("read", {"Reader": [reader.name]}, {"Out": names})


def add_reader(
    queue: ReaderQueue, creator: Block, name: str | None, use_double_buffer: bool
) -> ReaderVariable:
    """Put `queue` in the global scope, and have the block `creator` make a reader of it."""

    def name_for(role: str, prefix: str) -> str:
        return f"{name}_{role}" if name else _unused_name(prefix)

    queue_name = name_for("queue", "lod_tensor_blocking_queue")
    global_scope().write(queue_name, queue)
    reader = _declare(creator, name_for("reader", "create_py_reader"), queue)
    fields = queue.variables
    attrs = {
        "shape_concat": [size for field in fields for size in field.shape],
        "ranks": [len(field.shape) for field in fields],
        "lod_levels": [field.lod_level for field in fields],
        "dtypes": [dtype_code(field.numpy_dtype) for field in fields],
        "need_check_feed": [int(field.proto.need_check_feed) for field in fields],
    }
    creator.add_op(
        "create_py_reader", {"blocking_queue": [queue_name]}, {"Out": [reader.name]}, attrs
    )
    reader = _declare(default_main_program().current_block(), reader.name, queue)
    if not use_double_buffer:
        return reader
    return double_buffer(reader, name=name_for("double_buffer", "double_buffer"))


def _declare(block: Block, name: str, queue: ReaderQueue) -> ReaderVariable:
    proto = pb.VarDesc(name=name, persistable=True, type=pb.VarType(type=Kind.READER))
    proto.type.reader.lod_tensor.extend(field.proto.type.lod_tensor for field in queue.variables)
    block.vars[name] = reader = ReaderVariable(block, proto)
    reader.queue = queue
    block.program.touch()
    return reader


def load(out: Variable, file_path: str, load_as_fp16: bool | None = None) -> None:
    """Fill `out` from a saved tensor whenever the program runs."""
    apply("load", Out=out, file_path=file_path, load_as_fp16=load_as_fp16)
