"""TracedLayer: the ops of one call of a layer, as a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from fluidjax.fluid import mode
from fluidjax.fluid.dygraph.captured import Captured, CapturingProgram
from fluidjax.fluid.dygraph.layers import Layer
from fluidjax.fluid.dygraph.op_cache import Slots
from fluidjax.fluid.framework import Program, Variable, default_main_program
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.framework.varbase import VarBase, active_tracer
from fluidjax.fluid.layers.utils import flatten
from fluidjax.formats.files import PathLike
from fluidjax.runtime.eager.values import NOTHING, Value
from fluidjax.runtime.executor import Executor
from fluidjax.runtime.ownership import host_copy
from fluidjax.runtime.scope import Scope

_Held = dict[str, list[VarBase]]


class TracedLayer:
    """A program that shares a layer's weights. Whatever Python decided while tracing is fixed."""

    def __init__(self, captured: Captured, place: Any) -> None:
        self._captured, self._executor, self._scope = captured, Executor(place), Scope()
        self._in_scope: dict[str, Value] = {}

    @staticmethod
    def trace(layer: Layer, inputs: Any) -> tuple[Any, TracedLayer]:
        """Call the layer on a list of inputs. Returns its outputs, and the traced layer."""
        tracer, inputs, recording = active_tracer("TracedLayer.trace"), listed(inputs), _Recording()
        feeds = _variables(inputs)
        with tracer.setting(listener=recording.note):
            outputs = layer(*inputs)
        if not (fetches := _variables(outputs)):
            raise BuildError(
                f"{layer.full_name()} returns no variable, so there is nothing to trace"
            )
        with mode.switched_to(None):
            return outputs, TracedLayer(recording.replay(feeds, fetches), tracer._expected_place)

    @property
    def program(self) -> Program:
        return self._captured.program

    def set_strategy(self, build_strategy: Any = None, exec_strategy: Any = None) -> None:
        """Has no effect, as the program runs on one device."""

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs as arrays, for a list of variables or arrays."""
        captured, state = self._captured, self._captured.program.state
        if not isinstance(inputs, list | tuple) or len(inputs) != len(captured.inputs):
            raise BuildError(f"the traced layer takes a list of {len(captured.inputs)} inputs")
        for name, variable in state.items():
            if self._in_scope.get(name) is not variable.current:
                self._scope.write(name, variable._read())
        feed = {
            declared.name: x._read() if isinstance(x, VarBase) else x
            for declared, x in zip(captured.inputs, inputs, strict=True)
        }
        results = self._executor.run(self.program, feed, captured.outputs, self._scope)
        written = {name for op in self.program.global_block().ops for name in op.output_arg_names}
        for name in written & state.keys():
            state[name].current = Value.of(host_copy(jax.device_get(self._scope.read(name))))
        self._in_scope = {name: variable.current for name, variable in state.items()}
        return results

    def save_inference_model(
        self,
        dirname: PathLike,
        feed: Sequence[int] | None = None,
        fetch: Sequence[int] | None = None,
    ) -> None:
        """`feed` and `fetch` choose among the inputs and the outputs, by their places."""
        self._captured.save(dirname, feed, fetch)


def _as_now(x: VarBase) -> VarBase:
    """A temporary is known by its value, which `detach` keeps and a write in place changes."""
    return x if x.persistable else VarBase.holding(x.current)


def _variables(nest: Any) -> list[VarBase]:
    return [_as_now(x) for x in flatten(nest) if isinstance(x, VarBase)]


def _held(slots: Slots) -> _Held:
    return {slot: _variables(listed(xs)) for slot, xs in slots.items() if xs is not None}


class _Recording:
    def __init__(self) -> None:
        self._ops: list[tuple[str, _Held, _Held, Slots]] = []

    def note(self, type: str, inputs: Slots, outputs: Slots, attrs: Slots) -> Callable[[], None]:
        read = _held(inputs)
        return lambda: self._ops.append((type, read, _held(outputs), dict(attrs)))

    def replay(self, feeds: Sequence[VarBase], fetches: Sequence[VarBase]) -> Captured:
        program = CapturingProgram()
        program.random_seed, block = default_main_program().random_seed, program.global_block()
        inputs = [program.declare_input(f"feed_{i}", x) for i, x in enumerate(feeds)]
        named: dict[Value, Variable] = {x.current: y for x, y in zip(feeds, inputs, strict=True)}
        if len(named) < len(inputs):
            raise BuildError("one variable is given as two inputs, which a trace cannot tell apart")
        fetch_names = {x.current: f"fetch_{i}" for i, x in enumerate(fetches)}

        def known(x: VarBase) -> Variable:
            return x if x.persistable else named.get(x.current, x)

        def new(x: VarBase) -> Variable:
            if x.persistable:
                return x
            name = fetch_names.pop(x.current, f"t_{len(block.vars)}")
            named[x.current] = variable = block.create_var(name=name, dtype=x.dtype)
            return variable

        def add(type: str, read: _Held, written: _Held, attrs: Slots) -> None:
            sources = {slot: list(map(known, xs)) for slot, xs in read.items()}
            block.append_op(
                type, sources, {s: list(map(new, xs)) for s, xs in written.items()}, attrs
            )
            for x in (x for xs in written.values() for x in xs):
                if x.current is not NOTHING and not x.persistable:
                    named[x.current].describe(
                        shape=x.shape, dtype=x.numpy_dtype, lod_level=x.lod_level
                    )

        for op in self._ops:
            add(*op)
        for place, x in enumerate(fetches):
            if (name := f"fetch_{place}") not in block.vars:
                block.append_op("assign", {"X": known(x)}, {"Out": block.create_var(name=name)})
        return Captured(program, inputs, [block.var(f"fetch_{i}") for i in range(len(fetches))])
