"""What there is to know of a saved program."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.support import linked_graph, unsupported
from fluidjax.errors import FluidError
from fluidjax.formats.files import PathLike
from fluidjax.formats.variables import saved_variables
from fluidjax.ir import Graph, Program, Variable
from fluidjax.ir.passes import modes
from fluidjax.ir.passes.prune import prune
from fluidjax.ir.training import optimizer_ops
from fluidjax.native import machine
from fluidjax.ops.versions import PADDLE_2
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope
from fluidjax.samples import sample_feed
from fluidjax.workflows import cuts, loading
from fluidjax.workflows.drawing import draw

Report = dict[str, Any]


def inspect(
    model: PathLike | loading.ProgramFiles,
    *,
    fetches: Sequence[str] = (),
    inputs: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    run: bool = True,
    graph: PathLike | None = None,
    force: bool = False,
) -> Report:
    """What a saved program holds, and whether and how it runs, as in `fluidjax inspect --json`.

    Args:
        fetches: Consider only the ops that these variables need.
        inputs: A feed for the run. What it lacks is generated, in the `input_shapes` if given.
        run: Whether to run the model once, which finds every cut between its segments.
        graph: A file to draw the ops into. One that exists is replaced only with `force`.
    """
    report = ModelReport(loading.find(model), loading.as_names(fetches))
    if graph is not None:
        draw(report.graph, Path(graph).expanduser(), force=force)
    if (facts := report.facts())["unsupported"]:
        return facts | {"segments": None, "provisional": None}
    return facts | report.segments(inputs or {}, input_shapes or {}, run=run)


class ModelReport:
    """The parts of the report on one program.

    Attributes:
        graph: The ops that a run needs: all of a training program, or those behind the fetches.
    """

    def __init__(self, found: loading.ProgramFiles, fetches: Sequence[str] | None = None) -> None:
        self._found, self._program = found, modes.without_readers(found.program)
        self.is_for_training = bool(optimizer_ops(self._program))
        loss = loading.find_loss(self._program) if self.is_for_training else None
        self.feeds = modes.input_names(self._program)
        self.fetches = list(fetches or self._program.fetch_names or ([loss] if loss else []))
        self._is_model = bool(self.fetches) and not self.is_for_training
        self.graph = linked_graph(Graph(self._program.global_block()))
        self._targets = prune(self.graph, [], self.fetches)[1] if self._is_model else []

    def facts(self) -> Report:
        """All that needs no run."""
        found, program = self._found, self._program
        variables = {variable.name: variable for variable in reversed(list(program.list_vars()))}
        parameters = [
            _parameter(variables[name], found.saved.params.get(name))
            for name in saved_variables(found.saved.desc)
        ]
        types = (op.type for block in found.program.blocks for op in block.ops)
        counts = collections.Counter(type for type in types if type not in ("feed", "fetch"))
        return {
            "source": found.saved.source,
            "kind": "training" if self.is_for_training else "inference",
            "paddle_version": _version(program),
            "layout": found.saved.layout,
            "blocks": len(program.blocks),
            "feeds": [_variable(name, variables.get(name)) for name in self.feeds],
            "fetches": [_variable(name, variables.get(name)) for name in self.fetches],
            **self._cuts(),
            "parameters": parameters,
            "parameters_error": found.problem,
            "ops": dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))),
            "unsupported": self._unsupported(),
            "cpu_kernels": (vectors := machine.vectors()) and vectors.name,
        }

    def _cuts(self) -> Report:
        graph = Graph(modes.for_inference(self._program).global_block())
        variables = [
            _variable(node.name, node.variable) | {"op": node.producer and node.producer.type}
            for node in cuts.intermediates(graph, self.feeds, self.fetches)
        ]
        cut = cuts.head_input(graph, self.feeds, self.fetches[0]) if self._is_model else None
        return {"variables": variables, "head_input": cut}

    def _unsupported(self) -> list[Report]:
        groups = collections.defaultdict(list)
        for op, reason in unsupported(self.graph.ops, self._targets):
            groups[op.type, reason].append([node.name for node in op.writes()])
        return [
            {"type": type, "count": len(outputs), "reason": reason, "first_outputs": outputs[0]}
            for (type, reason), outputs in groups.items()
        ]

    def segments(
        self, given: Mapping[str, Any], shapes: Mapping[str, Sequence[int]], *, run: bool
    ) -> Report:
        """The segments, and why they are provisional if no run could confirm them."""
        if self._is_model:
            computation = Computation.of_model(self._program, self.feeds, self.fetches)
        else:
            graph = Graph(self._program.global_block())
            computation = Computation.of_step(graph, self.feeds, self.fetches)
        executable = Executable(
            computation, device_of(None), Options.resolve(tier="xla"), strict=True
        )
        provisional = None
        if not run or self._found.problem:
            provisional = "there are no parameters to run with" if run else "nothing was run"
        else:
            feed = sample_feed(self._program, self.feeds, given=given, shapes=shapes, batch_size=1)
            try:
                executable.run(Scope.holding(self._found.saved.params), executable.convert(feed))
            except FluidError as error:
                inputs = "the given" if given.keys() >= set(self.feeds) else "generated"
                provisional = f"a run on {inputs} inputs failed: {error}"
        segments = [
            {
                "runs_on": "host" if segment.on_host else "xla",
                "ops": len(segment.ops),
                "first_op": segment.ops[0].type,
                "last_op": segment.ops[-1].type,
                "reasons": list(segment.reasons),
            }
            for segment in executable.segments
        ]
        return {"segments": segments, "provisional": provisional}


def _version(program: Program) -> str:
    number = program.saved_version
    if number >= 1_000_000:
        return f"{number // 1_000_000}.{number // 1000 % 1000}.{number % 1000}"
    return (
        "2.x (not recorded)" if program.paddle_version >= PADDLE_2 else "0.x or 1.x (not recorded)"
    )


def _variable(name: str, variable: Variable | None) -> Report:
    if variable is None:
        return {"name": name, "dtype": None, "shape": [], "lod_level": 0}
    dtype = variable.numpy_dtype and variable.numpy_dtype.name
    shape = list(variable.shape)
    return {"name": name, "dtype": dtype, "shape": shape, "lod_level": variable.lod_level}


def _parameter(variable: Variable, value: Any) -> Report:
    described = _variable(variable.name, variable)
    if isinstance(value, np.ndarray):
        described |= {"dtype": value.dtype.name, "shape": list(value.shape)}
    size = max(int(np.prod(described["shape"], dtype=object)), 0)
    width = (
        value.itemsize if isinstance(value, np.ndarray) else np.dtype(described["dtype"]).itemsize
    )
    return described | {"size": size, "bytes": size * width}
