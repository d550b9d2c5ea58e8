"""Block, as Fluid's users know it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fluidjax import ir
from fluidjax.bridge.shapes import infer_shapes
from fluidjax.fluid import mode
from fluidjax.fluid.framework.descs import BlockDesc
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.operator import Operator, listed
from fluidjax.fluid.framework.text import to_text
from fluidjax.fluid.framework.variable import Parameter, Variable

Arguments = Mapping[str, Any] | None


class Block(ir.Block):
    """Variables, and ops in the order in which they run. In dygraph mode it keeps neither."""

    variable_class = Variable
    operator_class = Operator

    program: Any  # a `Program` of this package, which imports this module
    vars: dict[str, Variable]  # type: ignore[assignment]
    ops: list[Operator]  # type: ignore[assignment]

    @property
    def desc(self) -> BlockDesc:
        return BlockDesc(self)

    @property
    def backward_block_idx(self) -> int:
        """The block that holds this one's gradient ops, or -1."""
        return next((b.idx for b in self.program.blocks if b.forward_block_idx == self.idx), -1)

    def _set_forward_block_idx(self, idx: int) -> None:
        self.forward_block_idx = idx
        self.program.touch()

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Variable:
        if not isinstance(name, str):
            raise BuildTypeError(f"Block.var takes a name, not a {type(name).__name__}")
        if name not in self.vars:
            raise BuildError(f"block {self.idx} has no variable {name!r}")
        return self.vars[name]

    def _find_var_recursive(self, name: str) -> Variable | None:
        found = self.find_var(name)
        assert found is None or isinstance(found, Variable)
        return found

    def _var_recursive(self, name: str) -> Variable:
        return self._find_var_recursive(name) or self.var(name)

    def iter_parameters(self) -> Iterator[Parameter]:
        return (variable for variable in self.vars.values() if isinstance(variable, Parameter))

    def all_parameters(self) -> list[Parameter]:
        return list(self.iter_parameters())

    def create_var(self, *args: Any, **kwargs: Any) -> Variable:
        """Declare a variable with `Variable`'s arguments, and run any `initializer`."""
        variable: Variable = (mode.tracer.create_var if mode.tracer else self.variable_class)(
            self, *args, **kwargs
        )
        if initializer := kwargs.get("initializer"):
            initializer(variable, self)
        return variable

    def create_parameter(self, *args: Any, **kwargs: Any) -> Parameter:
        """Declare a parameter in the first block. One that layers share is initialised once."""
        if mode.tracer:
            return mode.tracer.create_parameter(self, *args, **kwargs)  # type: ignore[no-any-return]
        home = self.program.global_block()
        shared = kwargs.get("name") in home.vars
        parameter = Parameter(home, *args, **kwargs)
        written = shared and any(parameter.name in op.output_arg_names for op in home.ops)
        if (initializer := kwargs.get("initializer")) and not written:
            initializer(parameter, self)
        parameter.stop_gradient = False
        return parameter

    def _clone_variable(self, var: Variable, force_persistable: bool = True) -> Variable:
        """Declare here a variable like one of another block."""
        if not var.holds_data:
            return self.create_var(var.type, var.name, persistable=var.persistable)
        return self.create_var(
            var.type,
            var.name,
            var.shape,
            var.dtype,
            var.lod_level,
            persistable=force_persistable or var.persistable,
            is_data=var.is_data,
            need_check_feed=var.proto.need_check_feed,
        )

    def _rename_var(self, name: str, new_name: str) -> Variable:
        """Rename a variable, in the ops that use it too."""
        variable = self.var(name)
        if new_name != name and new_name in self.vars:
            raise BuildError(f"{name!r} cannot be renamed to {new_name!r}, which exists")
        for block in self.program.blocks:
            if block.find_var(name) is variable:
                for op in block.ops:
                    op._rename_input(name, new_name)
                    op._rename_output(name, new_name)
        variable.proto.name = new_name
        self.vars[new_name] = self.vars.pop(name)
        self.program.touch()
        return variable

    def _remove_var(self, name: str) -> None:
        self.remove_var(name)

    def _insert_op(
        self,
        index: int,
        type: str,
        inputs: Arguments = None,
        outputs: Arguments = None,
        attrs: Arguments = None,
        stop_gradient: bool = False,
    ) -> Operator:
        if mode.tracer:
            return mode.tracer.trace_op(type, inputs, outputs, attrs, stop_gradient)  # type: ignore[no-any-return]
        op = Operator.build(self, type, inputs or {}, outputs or {}, attrs or {})
        infer_shapes(op)
        for output in (item for items in (outputs or {}).values() for item in listed(items)):
            if isinstance(output, Variable):
                output.op = op
        self.ops.insert(index, op)
        self.program.touch()
        return op

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        """Add an op from its `type`, `inputs`, `outputs` and `attrs`, and infer its shapes."""
        return self._insert_op(len(self.ops), *args, **kwargs)

    def _prepend_op(self, *args: Any, **kwargs: Any) -> Operator:
        return self._insert_op(0, *args, **kwargs)

    def _remove_op(self, index: int) -> None:
        self.remove_op(index)

    def _slice_ops(self, start: int, end: int) -> list[Operator]:
        return self.ops[start:end]

    def _sync_with_cpp(self) -> None:
        """Nothing to do: there is one copy of the block."""

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        return to_text(self.to_proto())

    def __str__(self) -> str:
        return self.to_string(True)
