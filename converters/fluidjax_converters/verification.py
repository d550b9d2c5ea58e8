"""Finding the first op at which fluidjax and real Paddle differ."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from fluidjax.bridge.computation import Computation
from fluidjax.errors import FluidError
from fluidjax.formats.files import PathLike
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Program, VarNode
from fluidjax.ir.passes.prune import prune_program
from fluidjax.ir.training import is_training
from fluidjax.runtime.options import Options
from fluidjax_converters.comparison import TOLERANCE, Difference, compare
from fluidjax_converters.op_by_op import Divergence, as_operand, op_by_op
from fluidjax_converters.paddle_process import original_json, run_in_paddle
from fluidjax_converters.reading import read_source
from fluidjax_converters.samples import Shapes, run_sample
from fluidjax_converters.sensitivity import with_noise
from fluidjax_converters.sources import Feed, Source


@dataclasses.dataclass(frozen=True)
class Verification:
    """The fetches of the whole model, and each op on Paddle's inputs.

    Attributes:
        divergence: The first op that differs.
        saved_version: The release whose meaning of the ops fluidjax followed, as 1008005 for 1.8.5.
    """

    paddle_version: str
    compared: int
    fetches: Sequence[Difference]
    divergence: Divergence | None
    drawn: Sequence[str]
    saved_version: int

    @property
    def passed(self) -> bool:
        return self.divergence is None and all(fetch.passed for fetch in self.fetches)


def verify(
    path: PathLike,
    paddle_python: PathLike,
    *,
    fetches: Sequence[str] | None = None,
    inputs: Feed | None = None,
    input_shapes: Shapes | None = None,
    tolerance: float = TOLERANCE,
) -> Verification:
    """Compare every value of the model's first block with what the given Python's Paddle gives."""
    program, params = read_source(path)
    if is_training(program):
        raise FluidError(
            f"{path} is a training program. Make a model of it with convert --to fluid"
        )
    source = Source(program, params, None, fetches, tier=Options.resolve().tier)
    feed, results = run_sample(source, inputs or {}, input_shapes or {})
    if (original := original_json(Path(path).expanduser())) is None:
        bare = _bare(prune_program(program, list(feed), source.fetch_names))
        watched, watches = _watching(bare, source.fetch_names)
    elif fetches:
        raise FluidError(f"Paddle 3 names only the outputs of {path}, so none can be chosen")
    else:
        bare, watched, watches = program, program, {}
    names = list(dict.fromkeys([*watches.values(), *source.fetch_names]))
    version, theirs = run_in_paddle(
        Path(path), watched, params, feed, names, paddle_python, original
    )
    finals = [
        compare(name, ours, theirs.get(name, []), tolerance)
        for name, ours in zip(source.fetch_names, results, strict=True)
    ]
    if not all(each.passed for each in finals):
        finals = with_noise(source, [(feed, results)], finals)
    if not watches:
        return Verification(version, 0, finals, None, (), program.paddle_version)

    def recorded(node: VarNode) -> Any:
        name = node.producer and watches.get((node.producer.index, node.name))
        return as_operand(*theirs[name][0]) if name in theirs else None

    computation = Computation.of_model(bare, list(feed), source.fetch_names)
    env = {node: params.get(name) for name, node in computation.state.items()}
    env |= {node: feed[name] for name, node in computation.feeds.items()}
    with jax.enable_x64(True):
        ops = op_by_op(computation, env, recorded, tolerance)
    first = next(iter(ops.divergences), None)
    return Verification(version, ops.compared, finals, first, ops.drawn, program.paddle_version)


def _bare(program: Program) -> Program:
    """A copy without feed and fetch ops."""
    bare = program.copy()
    block = bare.global_block()
    block.ops = [op for op in block.ops if op.type not in ("feed", "fetch")]
    for name in ("feed", "fetch"):
        block.remove_var(name)
    return bare


def _watching(
    program: Program, fetches: Sequence[str]
) -> tuple[Program, dict[tuple[int, str], str]]:
    """A copy in which each result that is used can be fetched, even if it is later overwritten.

    Also returns the name to fetch, for the index of each op and each variable that it writes.
    """
    watched = program.copy()
    block = watched.global_block()
    ops = block.ops
    read = {*fetches, *(n for b in watched.blocks for op in b.ops for n in op.input_arg_names)}
    last_writer = {name: op for op in ops for name in op.output_arg_names}
    block.ops, watches = [], {}
    for index, op in enumerate(ops):
        block.ops.append(op)
        # What a branch writes has no value unless it is taken.
        for name in () if op.type.startswith("conditional_block") else op.output_arg_names:
            variable, copy = block.find_var(name), name
            if name not in read or not variable or variable.kind != Kind.LOD_TENSOR:
                continue
            if last_writer[name] is not op:
                copy = f"{name}@AFTER_{index}"
                block.add_var(copy, variable.shape, variable.numpy_dtype)
                block.add_op("assign", {"X": [name]}, {"Out": [copy]})
            watches[index, name] = copy
    return watched, watches
