"""Which of a feed's declared sizes a model holds to.

A convolutional model takes images of any height and width, and a sequence model any length. But
one that flattens its input, or reshapes it to the sizes that it was saved with, may answer an input
of another size with nonsense.
"""

import math
from collections.abc import Iterator, Sequence

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import definition_of
from fluidjax.ir import OpNode, VarNode


def fixed_axes(computation: Computation, feed: VarNode) -> list[int]:
    """The axes that must have the sizes declared for them. The batch is never among them."""
    shape = _shape(feed)
    declared = [axis for axis in range(1, len(shape)) if shape[axis] >= 0]
    if not declared or feed.variable is None:
        return []
    uses = list(_uses(computation.ops, feed))
    if any(_needs_size(*use) for use in uses):
        return declared
    if len(shape) > 3:
        layouts = (op.attrs.get("data_format") for op, node, _ in uses if node is feed)
        few_last = 0 < shape[-1] <= 4 and not 0 < shape[1] <= 4
        last = few_last or not {"NHWC", "NDHWC"}.isdisjoint(layouts)
        return [axis for axis in declared if axis == (len(shape) - 1 if last else 1)]
    # Scripts give `layers.data` the shape [1] for anything, and a convolution checks its channels.
    is_careless = shape[1:] == (1,) and not feed.variable.proto.need_check_feed
    if is_careless or any("dilations" in op.attrs for op, *_ in uses):
        return []
    ids = [_shape(node) for node in computation.feeds.values() if not _is_float(node)]
    lengths = {*(other[1] for other in ids if len(other) > 1), *shape[1:-1]} - {1}
    return [axis for axis in declared if shape[axis] not in lengths]


def _uses(ops: Sequence[OpNode], feed: VarNode) -> Iterator[tuple[OpNode, VarNode, bool]]:
    """Each op that reads a value whose size follows the feed's, that value, and if it is flat."""
    flat = {feed: len(_shape(feed)) == 2 and _is_float(feed)}
    for op in ops:
        for node in [] if op.forward else [node for node in op.reads() if node in flat]:
            yield op, node, flat[node]
            for output in op.writes():
                flattens = len(_shape(output)) == 2 and _extent(_shape(node)[1:]) > 1
                if _regroups(op, node, output):
                    merges = flattens and _shape(output)[1] != _shape(node)[-1]
                    flat[output] = flat.get(output, False) or flat[node] or merges
                elif not _forgets_size(op, node, output):
                    flat[output] = flat.get(output, False) or flat[node]


def _needs_size(op: OpNode, node: VarNode, flat: bool) -> bool:
    shape, definition = _shape(node), definition_of(op)
    weights = [_shape(other) for other in op.reads() if other.persistable]
    if definition.traits.product and weights:
        start = op.attrs.get("x_num_col_dims", op.attrs.get("in_num_col_dims", -1))
        return flat or _extent(shape[start:]) > 1
    if definition.rows and definition.rows.broadcast:
        return any(_extent(weight) > 1 for weight in weights)  # such as a table of positions
    target = tuple(op.attrs.get("shape") or ())
    if not definition.folds or len(target) < 2 or min(target[1:]) <= 0:
        return False
    stacks_rows = len(target) < len(shape) and shape[1 - len(target) :] == target[1:]
    # A size that is copied, not inferred, makes the reshape itself fail.
    fails = target[0] == 0 and _extent(shape[1:]) <= 1
    return not (stacks_rows or fails)


def _forgets_size(op: OpNode, node: VarNode, output: VarNode) -> bool:
    attrs = op.attrs
    pools = any(map(attrs.get, ("global_pooling", "adaptive", "pooled_height", "pyramid_height")))
    resizes = attrs.get("out_w", 0) > 0
    reduces = _extent(_shape(output)[1:]) <= 1 < _extent(_shape(node)[1:])
    # A window that covers the declared image covers only a part of a larger one.
    slides = "strides" in attrs
    return pools or resizes or (reduces and not slides) or definition_of(op).traits.measures


def _regroups(op: OpNode, node: VarNode, output: VarNode) -> bool:
    """Whether `output` keeps all the elements of `node`, as after a reshape or a flatten."""
    sizes = {abs(math.prod(_shape(each))) for each in (node, output)}
    return definition_of(op).folds and ("shape" in op.attrs or len(sizes) == 1)


def _extent(shape: Sequence[int]) -> int:
    """How many axes may have more than one entry."""
    return sum(size != 1 for size in shape)


def _shape(node: VarNode) -> tuple[int, ...]:
    return tuple(node.variable.shape) if node.variable else ()


def _is_float(node: VarNode) -> bool:
    return "float" in str(node.variable and node.variable.numpy_dtype)
