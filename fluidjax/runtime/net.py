"""A net that can also be run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FeedError
from fluidjax.ir import Graph, Program, net
from fluidjax.ir.graph import free_variables
from fluidjax.ops.registry import definitions
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of


class NetOp(net.NetOp):
    """An operator made of operators, which run in order. Any of them may be a net itself.

    A gradient op is derived from its forward op, so a backward net runs after its forward net:
    `NetOp([net, net.backward()])`.
    """

    _compiled: tuple[list[Any], Executable, list[str]] | None = None

    def run(self, values: Mapping[str, Any], seed: int = 0) -> dict[str, Any]:
        """The outputs by name, as a pure JAX function of the inputs. Scratch space is left out."""
        executable, outputs = self._executable()
        if missing := [name for name in executable.computation.feeds if name not in values]:
            raise FeedError(f"the net needs {missing}, but was given {sorted(values)}")
        feed = {name: _as_value(values[name]) for name in executable.computation.feeds}
        fetches = executable.apply({}, feed, KeySource.of(seed))[0]
        return dict(zip(outputs, fetches, strict=True))

    def infer_shapes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What `run` would return, as `jax.ShapeDtypeStruct`s, which will do for `values` too."""
        given = {name: _as_value(value) for name, value in values.items()}
        shapes: dict[str, Any] = jax.eval_shape(self.run, given)
        return shapes

    def _executable(self) -> tuple[Executable, list[str]]:
        ops = [op.proto.SerializeToString() for op in self.leaves()]
        if self._compiled is None or self._compiled[0] != ops:
            program, outputs = self._as_program(), self._computed_outputs()
            graph = Graph(program.global_block())
            feeds = [node.name for node in free_variables(graph.ops)]
            computation = Computation.of_step(graph, feeds, outputs)
            read = {node for op in computation.ops for node in op.reads()}
            used = {name: node for name, node in computation.feeds.items() if node in read}
            computation = dataclasses.replace(computation, feeds=used, updates={})
            executable = Executable(computation, device_of(None), Options.resolve())
            self._compiled = ops, executable, outputs
        return self._compiled[1:]

    def _as_program(self) -> Program:
        """Control-flow ops bring along the program that has their blocks."""
        owners = (op.block.program for op in self.leaves() if "sub_block" in op.attrs)
        program = next(owners, Program()).copy()
        program.global_block().ops = []
        for variable in program.list_vars():
            variable.persistable = False
        self.add_to(program.global_block())
        return program

    def _computed_outputs(self) -> list[str]:
        scratch = set[str]()
        for op in self.leaves():
            if definition := definitions().get(op.type):
                computed = {slot.name for slot in definition.outputs}
                scratch.update(
                    n for s, names in op.outputs.items() if s not in computed for n in names
                )
        return [name for name in self.outputs if name not in scratch]


def _as_value(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list | tuple | int | float) else value
