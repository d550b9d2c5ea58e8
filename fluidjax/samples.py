"""Random inputs that a program accepts, told from how it declares and uses them."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.ir import Operator, Program, Variable
from fluidjax.ops.registry import traits_of
from fluidjax.ops.traits import Contents, Indices
from fluidjax.values import Ragged

_IMAGE_SIDE = 64  # a multiple of the strides of the usual backbones
_LENGTH = 8

_Use: TypeAlias = tuple[Operator, str]  # an op, and one of its input slots

# What Fluid's usual slots hold, unless an op's `contents` says otherwise.
_USUAL: dict[str, Contents] = {
    "Ids": Indices("W"),
    "Index": Indices("X"),
    "Label": Indices("Logits Emission X", -1),
    **dict.fromkeys(("Length", "SequenceLength", "LogitsLength", "LabelLength"), "lengths"),
    **dict.fromkeys(("ImInfo", "ImShape", "ImgSize"), "image_size"),
}
_IMAGE_SIZE_NAME = re.compile(r"im(g|age)?_?(shape|size|info)")


@dataclasses.dataclass
class _Batch:
    """The sizes that inputs have to agree on."""

    size: int
    length: int = _LENGTH
    image: tuple[int, ...] = (_IMAGE_SIDE, _IMAGE_SIDE)
    offsets: list[np.ndarray] = dataclasses.field(default_factory=list)


def sample_feed(
    program: Program,
    feed_names: Sequence[str],
    *,
    given: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch_size: int = 2,
    seed: int = 0,
) -> dict[str, Any]:
    """A value for each of `feed_names`: the `given` one, or a random one that agrees with those.

    Ids stay within their tables, labels within their classes, and image sizes describe the image.
    An input declared with a LoD is `Ragged`.

    Args:
        shapes: Shapes to use in place of the declared ones. A ragged input's counts its rows.
        batch_size: The size of a first dimension that varies, unless another input settles it.
    """
    given, shapes = given or {}, shapes or {}
    if unknown := [name for name in shapes if name not in feed_names]:
        raise FeedError(f"there is no input {unknown[0]!r}; the inputs are {list(feed_names)}")
    variables = {name: _declared(program, name) for name in feed_names}
    random, batch = np.random.default_rng(seed), _Batch(batch_size)
    for name, variable in variables.items():
        if name in given or name in shapes:
            _settle(batch, variable, given.get(name), shapes.get(name))
        elif len(variable.shape) == 4 and min(variable.shape[1:]) > 0 and not (given or shapes):
            batch.image = _image_size(variable.shape)
    feed, readers = {}, _readers(program)
    for name, variable in variables.items():
        if name in given:
            feed[name] = given[name]
            continue
        shape = tuple(shapes[name]) if name in shapes else _shape(variable, batch)
        offsets = _offsets(variable, shape if name in shapes else None, batch, random)
        if offsets:
            shape = (int(offsets[-1][-1]), *shape[1:])
        values = _values(variable, list(_uses(variable, readers)), shape, batch, random)
        values = values.astype(variable.numpy_dtype or np.float32)
        feed[name] = Ragged.from_offsets(values, offsets) if offsets else values
    return feed


def _declared(program: Program, name: str) -> Variable:
    variable = program.global_block().find_var(name)
    if variable is None:
        raise FeedError(f"the program does not declare {name!r}, so no value can be made for it")
    return variable


def _settle(batch: _Batch, variable: Variable, value: Any, shape: Sequence[int] | None) -> None:
    """Let the other inputs follow one that the user chose."""
    if isinstance(value, Ragged) and value.offsets:
        batch.offsets = [np.asarray(level) for level in value.trimmed().offsets]
        batch.size = value.sizes[0]
        return
    shape = np.shape(value) if shape is None else tuple(shape)
    varies = [size < 0 for size in variable.shape[: len(shape)]] + [False, False]
    if varies[0]:
        batch.size = min(batch.size, shape[0]) if variable.lod_level else shape[0]
    if len(shape) == 4:
        batch.image = _image_size(shape)
    elif varies[1]:
        batch.length = shape[1]


def _image_size(shape: Sequence[int]) -> tuple[int, ...]:
    channels_last = 0 < shape[3] <= 4 and not 0 < shape[1] <= 4
    return tuple(shape[1:3] if channels_last else shape[2:])


def _shape(variable: Variable, batch: _Batch) -> tuple[int, ...]:
    declared = variable.shape
    if len(declared) < 4:
        rest: Sequence[int] = [batch.length] * 2
    elif len(declared) == 4 and declared[1] < 0 < declared[3]:
        rest = [*batch.image, 3]
    else:
        rest = [3, *[_LENGTH] * (len(declared) - 4), *batch.image]
    pairs = zip(declared, [batch.size, *rest], strict=False)
    return tuple(size if size >= 0 else free for size, free in pairs)


def _offsets(
    variable: Variable, shape: tuple[int, ...] | None, batch: _Batch, random: np.random.Generator
) -> list[np.ndarray]:
    """One LoD for all ragged inputs of a depth, since words, features and tags must line up."""
    depth = variable.lod_level
    if not depth:
        return []
    if len(batch.offsets) == depth and (not shape or shape[0] == batch.offsets[-1][-1]):
        return batch.offsets
    offsets, entries = [], batch.size
    for level in range(depth):
        innermost = level == depth - 1
        lengths = random.integers(3, _LENGTH + 1, entries) if innermost else np.full(entries, 2)
        if innermost and shape:
            lengths = np.diff(np.linspace(0, shape[0], entries + 1).astype(int))
        if _starts_beams(variable):
            lengths = np.ones(entries, int)
        offsets.append(np.cumsum(np.append(0, lengths)))
        entries = int(offsets[-1][-1])
    if not batch.offsets and not _starts_beams(variable):
        batch.offsets = offsets
    return offsets


def _starts_beams(variable: Variable) -> bool:
    """A beam search starts from one prefix for each source."""
    ops = (op for block in variable.block.program.blocks for op in block.ops)
    return variable.lod_level == 2 and any(
        "beams" in traits_of(op.type).contents.values() for op in ops
    )


def _values(
    variable: Variable,
    uses: Sequence[_Use],
    shape: tuple[int, ...],
    batch: _Batch,
    random: np.random.Generator,
) -> np.ndarray:
    contents, name = {_contents(*use) for use in uses}, variable.name.lower()
    is_size = "image_size" in contents or _IMAGE_SIZE_NAME.search(name)
    if is_size and len(shape) == 2 and shape[1] in (2, 3):
        return np.broadcast_to([*batch.image, 1][: shape[1]], shape)
    if "scale_factor" in name or ("mask" in name and len(shape) < 4):
        return np.ones(shape)
    if variable.numpy_dtype is None or variable.numpy_dtype.kind not in "biu":
        return random.random(shape)  # the domain of log, sqrt and probabilities too
    if "lengths" in contents:
        return np.full(shape, _declared_length(variable) or batch.length)
    bounds = [bound for op, slot in uses for bound in _bounds(op, slot) if bound > 0]
    most = min(bounds, default=256 if variable.numpy_dtype == np.uint8 else 2)
    return random.integers(0, most, shape)


def _declared_length(lengths: Variable) -> int | None:
    """The time axis of the inputs that `lengths` may describe, if it is fixed."""
    block = lengths.block
    others = (block.find_var(name) for name in block.program.feed_names if name != lengths.name)
    fixed = [other.shape[1] for other in others if other and len(other.shape) > 1]
    return min((size for size in fixed if size > 1), default=None)


def _readers(program: Program) -> Mapping[str, list[_Use]]:
    readers = collections.defaultdict(list)
    for block in program.blocks:
        for op in block.ops:
            for slot, names in op.inputs.items():
                for name in names:
                    readers[name].append((op, slot))
    return readers


def _uses(variable: Variable, readers: Mapping[str, list[_Use]]) -> Iterator[_Use]:
    """The op inputs that the values of `variable` reach; if they are integers, while they are."""
    reached = [variable.name]
    for name in reached:
        for op, slot in readers[name]:
            yield op, slot
            for_shape = _contents(op, slot) == "shape" or traits_of(op.type).measures
            if _is_integer(variable) and not for_shape:
                outputs = () if "sub_block" in op.attrs else op.output_arg_names
                reached += [
                    n for n in outputs if n not in reached and _is_integer(op.block.find_var(n))
                ]


def _contents(op: Operator, slot: str) -> Contents | None:
    return traits_of(op.type).contents.get(slot, _USUAL.get(slot))


def _is_integer(variable: Variable | None) -> bool:
    return bool(variable and variable.numpy_dtype and variable.numpy_dtype.kind in "iu")


def _bounds(op: Operator, slot: str) -> Iterator[int]:
    if slot == "X" and "depth" in op.attrs:
        yield op.attrs["depth"]
    if slot == "Label":
        yield from (op.attrs[n] for n in ("num_classes", "num_total_classes") if n in op.attrs)
    if isinstance(indices := _contents(op, slot), Indices):
        for name in (name for each in indices.of.split() for name in op.inputs.get(each, ())):
            if (variable := op.block.find_var(name)) and variable.shape:
                yield variable.shape[indices.axis] - indices.reserved
