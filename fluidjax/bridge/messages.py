"""The wording of errors that arise while ops run."""

from collections.abc import Mapping
from typing import Any

from fluidjax.errors import FeedError, FluidError, OpError
from fluidjax.ir import OpNode, VarNode
from fluidjax.ops.registry import traits_of
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import untag


def describe_value(value: Any) -> str:
    if isinstance(value, Ragged):
        dims = ", ".join(["rows", *map(str, value.values.shape[1:])])
        return f"{value.values.dtype}[{dims}]" + (" with LoD" if value.offsets else "")
    if isinstance(value, SparseRows):
        return f"sparse {value.values.dtype}{[value.height, *value.values.shape[1:]]}"
    value = untag(value)
    if hasattr(value, "shape"):
        return f"{value.dtype}{list(value.shape)}"
    return "no value" if value is None else type(value).__name__


def describe_failure(op: OpNode, inputs: Mapping[tuple[str, int], Any], error: Exception) -> str:
    given = [
        f"{slot}={node.name}: {describe_value(inputs.get((slot, index)))}"
        for slot, nodes in op.inputs.items()
        for index, node in enumerate(nodes)
        if node and not slot.startswith("@")
    ]
    written = next((f" writing {node.name!r}" for node in op.writes()), "")
    cause = str(error) or type(error).__name__
    # An op that a pass made is reported as the one that the program holds.
    name = op.source.type if op.source and traits_of(op.type).internal else op.type
    return f"{name}{written} failed: {cause}" + "".join(f"\n  {line}" for line in given)


def describe_missing(node: VarNode) -> FluidError:
    if node.producer is not None:
        return OpError(f"{node.name!r} has no value: {node.producer.type} did not compute it")
    if node.persistable:
        return OpError(
            f"{node.name!r} is not initialised. Run the startup program or load a checkpoint first."
        )
    return FeedError(f"{node.name!r} is needed, but was not fed")
