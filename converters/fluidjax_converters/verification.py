"""Finding the first op at which fluidjax and real Paddle differ."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from fluidjax.errors import FluidError
from fluidjax.formats.files import PathLike
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Program
from fluidjax.ir.passes.prune import prune_program
from fluidjax.ir.training import is_training
from fluidjax_converters.comparison import TOLERANCE, Difference, Value, compare
from fluidjax_converters.paddle_process import original_json, run_in_paddle
from fluidjax_converters.reading import read_source
from fluidjax_converters.samples import Shapes, run_sample
from fluidjax_converters.sources import Feed, Source


@dataclasses.dataclass(frozen=True)
class Divergence:
    """The first op whose output differs. `index` counts the ops between feeds and fetches."""

    index: int
    type: str
    description: str
    difference: Difference


@dataclasses.dataclass(frozen=True)
class Verification:
    paddle_version: str
    compared: int
    fetches: Sequence[Difference]
    divergence: Divergence | None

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
    source = Source(program, params, None, fetches)
    feed, results = run_sample(source, inputs or {}, input_shapes or {})
    if (original := original_json(Path(path).expanduser())) is None:
        watched, watches = _watching(prune_program(program, list(feed), source.fetch_names))
    elif fetches:
        raise FluidError(f"Paddle 3 names only the outputs of {path}, so none can be chosen")
    else:
        watched, watches = program, {}
    names = list(dict.fromkeys([*watches, *source.fetch_names]))
    version, theirs = run_in_paddle(
        Path(path), watched, params, feed, names, paddle_python, original
    )
    finals = [
        compare(name, ours, theirs.get(name, []), tolerance)
        for name, ours in zip(source.fetch_names, results, strict=True)
    ]
    shared = [name for name in watches if name in theirs]
    everything = Source(watched, params, list(feed), shared).run(feed) if shared else []
    for name, ours in zip(shared, everything, strict=True):
        index, variable, type, description = watches[name]
        difference = compare(variable, _without_lod(ours), _without_lod(theirs[name]), tolerance)
        if not difference.passed:
            divergence = Divergence(index, type, description, difference)
            return Verification(version, len(shared), finals, divergence)
    return Verification(version, len(shared), finals, None)


def _without_lod(value: Value) -> Value:
    """Kernels differ in the LoD that they leave on values where nothing reads it."""
    return [(array, []) for array, _ in value]


def _watching(program: Program) -> tuple[Program, dict[str, tuple[int, str, str, str]]]:
    """A copy in which each result that is used can be fetched, even if it is later overwritten.

    Also returns, for each name to fetch, its op's index, its variable, and its op's type and text.
    """
    watched, fetches = program.copy(), program.fetch_names
    block = watched.global_block()
    ops = block.ops = [op for op in block.ops if op.type not in ("feed", "fetch")]
    for name in ("feed", "fetch"):
        block.remove_var(name)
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
            watches[copy] = index, name, op.type, repr(op)
    return watched, watches
