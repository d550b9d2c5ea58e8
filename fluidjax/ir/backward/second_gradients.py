"""The gradient of a gradient op for which Fluid has none, and which it takes for a constant.

The op made here has the slots that its gradient op has once linked: the inputs of the forward op
and the cotangents of its outputs. JAX differentiates the forward op twice.
"""

from fluidjax.errors import UnsupportedError
from fluidjax.ir.backward.grad_op_makers import Names, backward_op, has_gradient
from fluidjax.ir.graph import Graph, OpNode, names
from fluidjax.ir.passes.gradients import link_gradients
from fluidjax.ir.program import EMPTY, GRAD, Block, Operator
from fluidjax.ir.roles import OpRole, has_role
from fluidjax.ops.registry import SECOND, definitions, forward_type, traits_of

# These read nothing of the forward pass but a shape.
_LINEAR = ("mean_grad", "reduce_mean_grad", "reduce_sum_grad")
_SEEDS = ("fill_constant", "fill_any_like")


def lacks_second_gradient(op: Operator) -> bool:
    """Whether `op` computes a gradient, and Fluid's rules would not differentiate it."""
    if op.type == "py_func":
        return has_role(op, OpRole.Backward)
    if op.type == "elementwise_div_grad":
        # Fluid's rule reads the gradient of X, and takes it to have the shape of the result.
        slots = op.outputs.get("X@GRAD"), op.inputs.get("Out")
        dx, out = (op.block.find_var(slot[0]) if slot else None for slot in slots)
        return dx is None or out is None or dx.shape != out.shape
    return forward_type(op.type) is not None and not has_gradient(op.type)


class SecondGradients:
    """Makes such ops for the gradient ops of one block."""

    def __init__(self, block: Block) -> None:
        graph = Graph(block)
        link_gradients(graph, definitions().__contains__)
        self._block = block
        self._nodes = {node.source: node for node in graph.ops}

    def of(self, op: Operator, gradient_names: Names) -> list[Operator]:
        node = self._nodes.get(op)
        differentiable = node and (node.forward or op.type in definitions())
        if not (node and differentiable) or op.type.endswith((SECOND, "py_func")):
            raise _refusal(op, "it has no gradient of its own")
        if op.type in _LINEAR and _is_seeded(node):
            return []
        inputs, outputs = names(node.inputs), names(node.outputs)
        statistics = traits_of((node.forward or node).type).statistics.split()
        gradients = {
            slot + GRAD: gradient_names.gradients([self._if_real(name) for name in read])
            for slot, read in inputs.items()
            if slot not in statistics
        }
        wanted = (inputs[slot.removesuffix(GRAD)] for slot in gradients if gradients[slot])
        self._require_unchanged(op, node, {name for read in wanted for name in read})
        cotangents = {slot + GRAD: gradient_names.flowing(xs) for slot, xs in outputs.items()}
        slots = {**outputs, **inputs, **cotangents}, gradients
        return [backward_op(op, op.type + SECOND, *slots, inherit=True)]

    def _if_real(self, name: str) -> str:
        return name if is_real(name, self._block) else EMPTY

    def _require_unchanged(self, op: Operator, node: OpNode, read: set[str]) -> None:
        """A gradient goes by name, and would reach a later value of an overwritten variable."""
        since = self._block.ops[(node.forward or node).index : node.index]
        written = {name for each in since for name in each.output_arg_names if GRAD not in name}
        if overwritten := read & written:
            raise _refusal(op, f"its input {min(overwritten)!r} is overwritten")


def is_real(name: str, block: Block) -> bool:
    """Whether a variable may hold numbers that have gradients."""
    variable = block.find_var(name)
    return (
        variable is None or variable.numpy_dtype is None or variable.numpy_dtype.kind not in "biu"
    )


def _is_seeded(node: OpNode) -> bool:
    """Whether the op starts from constants. Then it needs no gradient, and Fluid can run it all."""
    return all(n and n.producer and n.producer.type in _SEEDS for n in node.inputs["Out@GRAD"])


def _refusal(op: Operator, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"{op.type} cannot be differentiated: {reason}. To count its result as a constant, set "
        "stop_gradient on that"
    )
