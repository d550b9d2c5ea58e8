"""Which sizes of the inputs an ONNX model leaves open, and at which it is checked."""

import dataclasses
import itertools
from collections.abc import Iterator

from fluidjax_converters.onnx_model.interface import inputs_of
from fluidjax_converters.samples import Shapes, shape_of
from fluidjax_converters.signatures import Signature, candidates
from fluidjax_converters.sources import Feed, Source


def ladders(source: Source, shapes: Shapes, sample: Feed) -> Iterator[list[Signature]]:
    """`candidates`, after some more general signatures that XLA would rarely accept."""
    usual = list(candidates(source, shapes, sample))
    seen = [usual[0][0]]
    for apart, sides in itertools.product((True, False), repeat=2):
        if (signature := _loosened(source, seen[0], apart, sides)) not in seen:
            seen.append(signature)
            yield [signature]
    yield from usual


def _loosened(source: Source, signature: Signature, apart: bool, sides: bool) -> Signature:
    """With a batch `apart` for each input, and with open `sides` for an image that takes others."""
    loose = {name: list(dims) for name, dims in signature.dims.items()}
    counts = {name: list(levels) for name, levels in signature.sequences.items()}
    batched = [sizes for sizes in (*loose.values(), *counts.values()) if sizes[:1] == ["batch"]]
    for index, (name, dims) in enumerate(loose.items()):
        suffix = f"_{index}" * (len(loose) > 1)
        sizes = counts[name] or dims
        if apart and any(sizes is each for each in batched[1:]):
            sizes[0] += suffix
        if sides and len(dims) == 4 and dims[1].isdigit():
            for axis in {2, 3} - set(source.expected[name].fixed_axes()):
                dims[axis] = f"size{axis}{suffix}"
    return dataclasses.replace(signature, dims=loose, sequences=counts)


def other_sizes(source: Source, signature: Signature, sample: Feed) -> list[tuple[Shapes, int]]:
    """Shapes and batch sizes to check at besides the sample's: larger ones, and a batch of one."""
    single = {
        name: [
            1 if dim.startswith("batch") else n
            for dim, n in zip(dims, shape_of(sample[name]), strict=True)
        ]
        for name, dims in signature.dims.items()
        if not signature.sequences[name]
    }
    larger = _larger_shapes(source, signature, sample)
    batches = (larger[name][0] for name in larger if signature.dims[name][:1] == ["batch"])
    return [(larger, next(batches, 3)), (single, 1)]


def _larger_shapes(source: Source, signature: Signature, sample: Feed) -> dict[str, list[int]]:
    shapes, steps = {}, dict[str, int]()
    for x in inputs_of(source, signature):
        if x.name in sample and not signature.sequences[x.name]:
            shapes[x.name] = shape = list(shape_of(sample[x.name]))
            for axis, symbol, factor, _ in x.open_sizes():
                # The strides of most backbones divide 32.
                step = 32 * (axis - 1) if len(shape) == 4 and axis > 1 else 1
                shape[axis] += steps.setdefault(symbol, -(-step // factor) * factor)
    return shapes
