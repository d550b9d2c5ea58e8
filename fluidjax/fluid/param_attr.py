"""How a layer is told to name, initialise and train a parameter."""

from __future__ import annotations

from typing import Any, ClassVar

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.initializer import Initializer
from fluidjax.fluid.regularizer import WeightDecayRegularizer

__all__ = ["ParamAttr", "WeightNormParamAttr"]


class ParamAttr:
    """A parameter's name, initializer, share of the learning rate and regularizer."""

    def __init__(
        self,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: WeightDecayRegularizer | None = None,
        trainable: bool = True,
        do_model_average: bool | None = True,
        *,
        need_clip: bool = True,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise BuildError(f"a parameter's name must be a non-empty string, not {name!r}")
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable = regularizer, trainable
        self.do_model_average, self.need_clip = do_model_average, need_clip

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """A `ParamAttr` from any one of its parts; a list from a list; False for no parameter."""
        match arg:
            case None | True:
                return ParamAttr()
            case False | ParamAttr():
                return arg
            case list() | tuple():
                return [ParamAttr._to_attr(item) for item in arg]
            case str():
                return ParamAttr(name=arg)
            case Initializer():
                return ParamAttr(initializer=arg)
            case WeightDecayRegularizer():
                return ParamAttr(regularizer=arg)
        raise BuildTypeError(
            f"expected a ParamAttr, a name, an initializer or a regularizer: {arg!r}"
        )

    def _to_kwargs(self, with_initializer: bool = False) -> dict[str, Any]:
        """The arguments of `Block.create_parameter`."""
        shared = ("name", "regularizer", "trainable", "do_model_average", "need_clip")
        kwargs = {key: getattr(self, key) for key in shared + ("initializer",) * with_initializer}
        return kwargs | {"optimize_attr": {"learning_rate": self.learning_rate}}


class WeightNormParamAttr(ParamAttr):
    """Makes a weight from a direction `<name>_v` and lengths `<name>_g`, one per slice of `dim`."""

    params_with_weight_norm: ClassVar[list[Variable]] = []

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: WeightDecayRegularizer | None = None,
        trainable: bool = True,
        do_model_average: bool = False,
        *,
        need_clip: bool = True,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average)
        self.dim, self.need_clip = dim, need_clip
