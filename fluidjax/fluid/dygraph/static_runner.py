"""StaticModelRunner: a saved inference model as a layer, to fine-tune in dygraph mode."""

import os
from typing import Any

from fluidjax.bridge.support import linked_graph, require_support
from fluidjax.errors import UnsupportedError
from fluidjax.fluid.dygraph.layers import Layer
from fluidjax.fluid.framework import Program, unique_name
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.varbase import ParamBase, VarBase, active_tracer
from fluidjax.formats.files import PathLike
from fluidjax.formats.models import read_model
from fluidjax.ir import Graph
from fluidjax.ir.passes import modes
from fluidjax.ops.versions import PADDLE_2

__all__ = ["StaticModelRunner"]


class StaticModelRunner(Layer):
    """Runs the model's ops one by one. Its `state_dict` has the saved names for keys."""

    def __init__(
        self,
        model_dir: PathLike,
        model_filename: str | None = None,
        params_filename: str | None = None,
    ) -> None:
        super().__init__()
        files = (name and os.path.basename(name) for name in (model_filename, params_filename))
        saved = read_model(model_dir, *files)
        program = Program.of(saved)
        graph = linked_graph(Graph(program.global_block()))
        require_support(graph.ops)
        if program.paddle_version >= PADDLE_2 or any(op.block for op in graph.ops):
            raise UnsupportedError(
                f"{saved.source} has control flow or is Paddle 2's, so it cannot be a layer. "
                "Fine-tune it with fluidjax.load or `fluidjax train`"
            )
        self._programs = {False: program, True: modes.for_training(program)}
        trained = modes.trainable_names(graph, saved.params)
        for key, value in saved.params.items():
            name = unique_name.generate(f"{key}_loaded")
            parameter = ParamBase((), None, name=name, trainable=key in trained)
            parameter.set_value(value)
            parameter.stop_gradient = not parameter.trainable
            self.add_parameter(key, parameter)

    def forward(self, *inputs: Any) -> Any:
        tracer, program = active_tracer("StaticModelRunner"), self._programs[self.training]
        if len(inputs) != len(program.feed_names):
            raise BuildError(
                f"the model takes {program.feed_names}, but was given {len(inputs)} inputs"
            )
        held: dict[str, VarBase] = dict(self._parameters)
        held.update(zip(program.feed_names, map(self._helper.to_variable, inputs), strict=True))  # type: ignore[arg-type]
        for op in program.global_block().ops:
            if op.type not in ("feed", "fetch"):
                read = {
                    slot: [held[name] for name in names]
                    for slot, names in op.inputs.items()
                    if names
                }
                held |= {
                    name: VarBase(name=name)
                    for name in op.output_arg_names
                    if name not in self._parameters
                }
                written = {
                    slot: [held[name] for name in names] for slot, names in op.outputs.items()
                }
                tracer.trace_op(op.type, read, written, op.attrs)
        outputs = [held[name] for name in program.fetch_names]
        return outputs[0] if len(outputs) == 1 else outputs
