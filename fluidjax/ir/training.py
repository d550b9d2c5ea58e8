"""Recognising a saved training program, its loss and its learning rate."""

from fluidjax.ir.program import GRAD, Operator, Program
from fluidjax.ir.roles import is_optimizer, seeds_loss


def optimizer_ops(program: Program) -> list[Operator]:
    ops = (op for block in program.blocks for op in block.ops)
    return [op for op in ops if is_optimizer(op)]


def is_training(program: Program) -> bool:
    """Whether the program updates parameters, or computes gradients and has nothing to fetch."""
    differentiates = any(op.type.endswith("_grad") for op in program.global_block().ops)
    return bool(optimizer_ops(program)) or (differentiates and not program.fetch_names)


def loss_names(program: Program) -> list[str]:
    """The variables whose gradients start a backward pass."""
    seeds = {
        name.partition(GRAD)[0]: seeds_loss(op)
        for op in program.global_block().ops
        if op.type in ("fill_constant", "fill_any_like")
        for name in op.output_arg_names
        if GRAD in name
    }
    # The earliest programs give their ops no role.
    return [name for name, is_marked in seeds.items() if is_marked] or list(seeds)


def learning_rate_names(program: Program) -> set[str]:
    """The rates that the optimizers share. A parameter's own rate is one of them, scaled."""
    scales = (op for op in program.global_block().ops if op.type == "scale")
    source = {op.outputs["Out"][0]: op.inputs["X"][0] for op in scales}
    names = (name for op in optimizer_ops(program) for name in op.inputs.get("LearningRate", ()))
    return {source.get(name, name) for name in names}
