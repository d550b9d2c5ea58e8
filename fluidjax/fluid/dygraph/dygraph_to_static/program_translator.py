"""ProgramTranslator: runs declarative functions, and saves the last one as a model."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.dygraph.captured import Captured, CapturingProgram
from fluidjax.fluid.dygraph.dygraph_to_static.calls import call_converted
from fluidjax.fluid.dygraph.dygraph_to_static.nests import map_nests
from fluidjax.fluid.dygraph.dygraph_to_static.numbers import as_variable, is_number
from fluidjax.fluid.dygraph.dygraph_to_static.rewriting import rewritten
from fluidjax.fluid.framework import Program, Variable, default_main_program, program_guard
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.varbase import VarBase
from fluidjax.fluid.layers import tensor
from fluidjax.formats.files import PathLike

Function = Callable[..., Any]


class ProgramTranslator:
    """There is only one.

    In dygraph mode a declarative function runs as any other does, since steps that repeat are
    compiled anyway. It is converted when a program is asked for.
    """

    _instance: ClassVar[ProgramTranslator | None] = None
    enable_declarative = True
    _last_call: Any = None

    def __new__(cls) -> ProgramTranslator:
        cls._instance = cls._instance or super().__new__(cls)
        return cls._instance

    @classmethod
    def get_instance(cls) -> ProgramTranslator:
        return cls()

    @classmethod
    def reset(cls) -> None:
        vars(cls()).clear()

    def enable(self, enable_declarative: bool) -> None:
        """If false, the decorators do nothing."""
        self.enable_declarative = enable_declarative

    def get_output(self, dygraph_func: Function, *args: Any, **kwargs: Any) -> Any:
        """Call the function. Arrays go in as variables, and arrays and numbers come out as such."""
        if not (self.enable_declarative and mode.tracer):
            return self.get_func(dygraph_func)(*args, **kwargs)
        args, kwargs = map_nests(_from_array, (args, kwargs))
        # Copies, since the call may change its arguments, and these are not to keep the tape.
        call = dygraph_func, *map_nests(_detached, (args, kwargs))
        results = dygraph_func(*args, **kwargs)
        self._last_call = call
        return map_nests(_from_result, results)

    def get_func(self, dygraph_func: Function) -> Function:
        """The function in a form that adds its conditions and loops on tensors to a program."""
        if not self.enable_declarative:
            return dygraph_func
        return functools.wraps(dygraph_func)(lambda *a, **k: call_converted(dygraph_func, *a, **k))

    def get_code(self, dygraph_func: Function) -> str:
        return ast.unparse(rewritten(inspect.unwrap(dygraph_func).__code__))

    def get_program(self, dygraph_func: Function, *args: Any, **kwargs: Any) -> Any:
        """The main and the startup program of a call, then its inputs and its outputs."""
        if not self.enable_declarative:
            return dygraph_func(*args, **kwargs)
        args, kwargs = map_nests(_from_array, (args, kwargs))
        self._last_call = dygraph_func, *map_nests(_detached, (args, kwargs))
        captured = _capture(self._last_call, startup := Program())
        return captured.program, startup, captured.inputs, captured.outputs

    def save_inference_model(
        self, dirname: PathLike, feed: list[int] | None = None, fetch: list[int] | None = None
    ) -> None:
        """Save the declarative function that was called last, with the present weights.

        `feed` and `fetch` choose among the tensors that it takes and returns, by their places.
        """
        if self._last_call is None:
            raise BuildError(
                "there is nothing to save until a @declarative function has been called"
            )
        _capture(self._last_call, Program()).save(dirname, feed, fetch)


def _from_array(x: Any) -> Any:
    return VarBase(x) if isinstance(x, np.ndarray) else x


def _from_result(x: Any) -> Any:
    if is_number(x):
        return VarBase(np.array([x], np.float32 if type(x) is float else None))
    return _from_array(x)


def _detached(x: Any) -> Any:
    if not isinstance(x, VarBase) or x.persistable:
        return x
    detached = VarBase.holding(x.current)
    detached.stop_gradient = x.stop_gradient
    return detached


def _capture(call: Any, startup: Program) -> Captured:
    function, args, kwargs = call
    captured = Captured(program := CapturingProgram(), [], [])
    program.random_seed = startup.random_seed = default_main_program().random_seed

    def fed(x: Any) -> Any:
        if not isinstance(x, VarBase) or x.persistable:
            return x
        captured.inputs.append(program.declare_input(f"feed_{len(captured.inputs)}", x))
        return captured.inputs[-1]

    def fetched(x: Any) -> None:
        if isinstance(x, Variable) or is_number(x):
            captured.outputs.append(tensor.assign(as_variable(x)))

    with mode.switched_to(None), program_guard(program, startup), unique_name.guard():
        args, kwargs = map_nests(fed, (args, kwargs))
        map_nests(fetched, call_converted(function, *args, **kwargs))
    return captured
