"""Variable and Parameter, as Fluid's users know them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

from fluidjax import ir
from fluidjax.errors import UnsupportedError
from fluidjax.fluid import unique_name
from fluidjax.fluid.framework import arithmetic, subscripts
from fluidjax.fluid.framework.descs import VarDesc
from fluidjax.fluid.framework.enums import VarType, convert_np_dtype_to_dtype_, numpy_dtype
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.operator import Operator
from fluidjax.fluid.framework.text import to_text
from fluidjax.formats import framework_pb2 as pb
from fluidjax.ir.program import GRAD


class Variable(arithmetic.Operand):
    """A name in a block. Arithmetic, comparisons and subscripts on it append ops."""

    _DETAILS: tuple[str, ...] = ("error_clip", "stop_gradient")

    def __init__(
        self,
        block: ir.Block,
        type: int | pb.VarDesc = VarType.LOD_TENSOR,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        lod_level: int | None = None,
        capacity: int | None = None,
        persistable: bool | None = None,
        error_clip: Any = None,
        stop_gradient: bool = False,
        is_data: bool = False,
        need_check_feed: bool = False,
        belong_to_optimizer: bool = False,
        **kwargs: Any,
    ) -> None:
        """Declare a variable in `block`, or wrap the message of one that it already has."""
        self.op: Operator | None = None
        self.error_clip, self.stop_gradient = error_clip, stop_gradient
        self.is_data, self.belong_to_optimizer = is_data, belong_to_optimizer
        if isinstance(type, pb.VarDesc):
            super().__init__(block, type)
            return
        name = unique_name.generate("_generated_var") if name is None else name
        name = name.decode() if isinstance(name, bytes) else name
        shape = None if shape is None else _dimensions(name, shape)
        dtype = None if dtype is None else convert_np_dtype_to_dtype_(dtype)
        if name in block.vars:
            super().__init__(block, block.vars[name].proto)
            self._require(type=type, shape=shape, dtype=dtype)
            self._require(lod_level=lod_level, persistable=persistable)
        else:
            super().__init__(block, pb.VarDesc(name=name, persistable=bool(persistable)))
            dtype = dtype and numpy_dtype(dtype)
            self.describe(kind=int(type), shape=shape, dtype=dtype, lod_level=lod_level)
            if need_check_feed:
                self.proto.need_check_feed = True
        block.vars[name] = self

    def _require(self, **properties: Any) -> None:
        for name, value in properties.items():
            if value is not None and value != getattr(self, name):
                raise BuildError(
                    f"the variable {self.name!r} already exists with {name} "
                    f"{getattr(self, name)}, so it cannot be declared again with {value}"
                )

    @property
    def name(self) -> str:
        return self.proto.name

    @name.setter
    def name(self, name: str) -> None:
        self.block._rename_var(self.name, name)

    @property
    def grad_name(self) -> str:
        return self.name + GRAD

    @property
    def type(self) -> VarType:
        return VarType(self.kind)

    @property
    def desc(self) -> VarDesc:
        return VarDesc(self)

    def _set_error_clip(self, error_clip: Any) -> None:
        self.error_clip = error_clip

    def _copy_to(self, block: ir.Block) -> Variable:
        """This variable in a copy of its block, with all that no message holds."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), block=block, proto=block.vars[self.name].proto, op=None)
        return copied

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        details = (f"{name}: {getattr(self, name)}\n" for name in self._DETAILS if with_details)
        return to_text(self.proto) + "".join(details)

    def __str__(self) -> str:
        return self.to_string(True)

    def _needs_a_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"{self.name!r} has no value while its program is being built. Fetch it with "
            "Executor.run, read it from the scope, or work inside fluid.dygraph.guard()."
        )

    numpy = set_value = detach = backward = gradient = clear_gradient = _needs_a_value

    def __iter__(self) -> NoReturn:
        raise BuildTypeError(
            f"the variable {self.name!r} is not iterable; use layers.unstack or split"
        )

    def __getitem__(self, item: Any) -> Variable:
        return subscripts.subscript(self, item)

    def astype(self, dtype: Any) -> Variable:
        return arithmetic.cast(self, dtype)

    def __neg__(self) -> Variable:
        return arithmetic.affine(self, -1.0, 0.0)

    __add__ = __radd__ = arithmetic.method("elementwise_add", as_affine=lambda c: (1.0, c))
    __sub__ = arithmetic.method("elementwise_sub", as_affine=lambda c: (1.0, -c))
    __rsub__ = arithmetic.method("elementwise_sub", reflected=True, as_affine=lambda c: (-1.0, c))
    __mul__ = __rmul__ = arithmetic.method("elementwise_mul", as_affine=lambda c: (c, 0.0))
    __truediv__ = arithmetic.method("elementwise_div", as_affine=lambda c: (1.0 / c, 0.0))
    __rtruediv__ = arithmetic.method("elementwise_div", reflected=True)
    __pow__ = arithmetic.method("elementwise_pow")
    __rpow__ = arithmetic.method("elementwise_pow", reflected=True)
    __floordiv__ = arithmetic.method("elementwise_floordiv")
    __mod__ = arithmetic.method("elementwise_mod")
    __eq__ = arithmetic.method("equal")  # type: ignore[assignment]
    __ne__ = arithmetic.method("not_equal")  # type: ignore[assignment]
    __lt__ = arithmetic.method("less_than")
    __le__ = arithmetic.method("less_equal")
    __gt__ = arithmetic.method("greater_than")
    __ge__ = arithmetic.method("greater_equal")
    __hash__ = object.__hash__
    # So that `np.float32(2) * x` comes here.
    __array_ufunc__ = None


def _dimensions(name: str, shape: Sequence[Any]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise BuildTypeError(
            f"the shape of {name!r} must list integers, but is {shape!r}"
        ) from None


def parameter_shape(name: Any, shape: Sequence[Any] | None) -> tuple[int, ...]:
    if shape is None or not len(shape) or min(shape) < 0:
        raise BuildError(
            f"the parameter {name!r} would have the shape {shape}, but all its "
            "dimensions must be known. Give the layer's input a fixed width."
        )
    return _dimensions(name, shape)


class Parameter(Variable):
    """A persistable variable that optimizers update."""

    _DETAILS = (*Variable._DETAILS, "trainable", "optimize_attr", "regularizer", "do_model_average")

    def __init__(
        self,
        block: ir.Block,
        shape: Sequence[int],
        dtype: Any,
        type: int = VarType.LOD_TENSOR,
        **kwargs: Any,
    ) -> None:
        shape = parameter_shape(kwargs.get("name"), shape)
        kwargs["persistable"] = True
        super().__init__(block, type, shape=shape, dtype=dtype, **kwargs)
        self._configure(**kwargs)

    def _configure(self, **kwargs: Any) -> None:
        self.trainable: bool = kwargs.get("trainable", True)
        self.optimize_attr: dict[str, Any] = kwargs.get("optimize_attr", {"learning_rate": 1.0})
        self.regularizer: Any = kwargs.get("regularizer")
        self.do_model_average: bool | None = kwargs.get("do_model_average")
        self.need_clip: bool = kwargs.get("need_clip", True)
        self.is_distributed = False
