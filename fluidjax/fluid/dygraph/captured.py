"""A program that is built from dygraph code, and the variables with values that it uses."""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Sequence
from typing import Any

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import mode
from fluidjax.fluid.framework import Block, Operator, Program, Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.framework.varbase import ParamBase, VarBase
from fluidjax.fluid.initializer import array_attributes
from fluidjax.fluid.io.inference import save_inference_model
from fluidjax.formats.files import PathLike
from fluidjax.runtime.scope import Scope, scope_guard


class _Symbol(Variable):
    def __bool__(self) -> bool:
        """Elsewhere a variable is always true, which here would drop a branch in silence."""
        if sys._getframe(1).f_globals.get("__name__", "").startswith("fluidjax."):
            return True
        raise BuildError(
            f"{self.name!r} decides something that cannot be put in a program. That takes an if, "
            "while, for, and, or or not, in a function whose source can be read"
        )


class _Block(Block):
    variable_class = _Symbol

    def _insert_op(
        self,
        index: int,
        type: str,
        inputs: Any = None,
        outputs: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Operator:
        after = len(self.ops) - index
        inputs, outputs = (
            {
                slot: list(map(self.program.capture, listed(xs)))
                for slot, xs in side.items()
                if xs is not None
            }
            for side in (inputs or {}, outputs or {})
        )
        for x in itertools.chain(*inputs.values()):
            if isinstance(x, Variable) and self.find_var(x.name) is None:
                raise BuildError(
                    f"{x.name!r} was made in a branch or a loop on a tensor, and stored where the "
                    "conversion cannot follow. Return it, or assign it in the function itself"
                )
        return super()._insert_op(len(self.ops) - after, type, inputs, outputs, *args, **kwargs)


class CapturingProgram(Program):
    """A program whose ops may name variables of dygraph mode.

    Attributes:
        state: The persistable ones, by their names here. The others become constants.
    """

    block_class = _Block

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.state: dict[str, VarBase] = {}
        self._captured: dict[Any, Variable] = {}

    def capture(self, x: Any) -> Any:
        if not isinstance(x, VarBase):
            return x
        if (key := x if x.persistable else x.current) not in self._captured:
            self._captured[key] = self._declare(x)
        return self._captured[key]

    def _declare(self, x: VarBase) -> Variable:
        block, name = (
            self.global_block(),
            x.name if x.persistable else f"constant_{len(self._captured)}",
        )
        if name in block.vars:
            raise UnsupportedError(
                f"two parameters are called {name!r}. Make the layers in one guard"
            )
        if isinstance(x, ParamBase):
            kept = {key: getattr(x, key) for key in ("trainable", "optimize_attr", "regularizer")}
            variable: Variable = block.create_parameter(x.shape, x.dtype, name=name, **kept)
        else:
            variable = block.create_var(
                name=name, shape=x.shape, dtype=x.dtype, lod_level=x.lod_level
            )
        variable.stop_gradient = x.stop_gradient
        if (
            x.persistable
            or x.lod_level
            or x.numpy_dtype not in ("float32", "int32", "int64", "bool")
        ):
            variable.persistable, self.state[name] = True, x
        else:
            block._prepend_op("assign_value", {}, {"Out": variable}, array_attributes(x.numpy()))
        return variable

    def declare_input(self, name: str, like: VarBase) -> Variable:
        declaration = {"shape": like.shape, "dtype": like.dtype, "lod_level": like.lod_level}
        return self.global_block().create_var(
            name=name, is_data=True, stop_gradient=like.stop_gradient, **declaration
        )


@dataclasses.dataclass
class Captured:
    """A function of dygraph mode, as a program."""

    program: CapturingProgram
    inputs: list[Variable]
    outputs: list[Variable]

    def save(
        self, dirname: PathLike, feed: Sequence[int] | None, fetch: Sequence[int] | None
    ) -> None:
        """Save an inference model with the present weights, and these inputs and outputs."""
        feeds = [x.name for x in _chosen("feed", self.inputs, feed)]
        fetches = _chosen("fetch", self.outputs, fetch)
        needed = self.program._prune_with_input(feeds, fetches).global_block().vars
        if unfed := [x.name for x in self.inputs if x.name in needed and x.name not in feeds]:
            raise BuildError(f"the outputs depend on the input {unfed[0]!r}, which feed leaves out")
        scope = Scope.holding({name: x._read() for name, x in self.program.state.items()})
        with mode.switched_to(None), scope_guard(scope):
            used = [name for name in feeds if name in needed or feed is not None]
            save_inference_model(dirname, used, fetches, None, self.program)


def _chosen(what: str, variables: list[Variable], places: Sequence[int] | None) -> list[Variable]:
    try:
        return [variables[place] for place in places] if places else variables
    except (IndexError, TypeError):
        raise BuildError(
            f"{what} lists places among {len(variables)}, so cannot be {places}"
        ) from None
