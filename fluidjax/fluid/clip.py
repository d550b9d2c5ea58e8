"""Clipping: of the parameters' gradients before an update, or of any gradient as it is computed."""

import copy
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework import (
    Block,
    Operator,
    Parameter,
    Program,
    Variable,
    VarType,
    default_main_program,
    name_scope,
)
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.builder import apply
from fluidjax.fluid.layers.tensor import fill_constant, sums
from fluidjax.ir.roles import is_optimizer

__all__ = [
    "ErrorClipByValue",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]

Pair = tuple[Parameter, Variable]
Filter = Callable[[Parameter], bool] | None


def _bounds(max: float, min: float | None) -> tuple[float, float]:
    low, high = float(-max if min is None else min), float(max)
    if low > high:
        raise ValueError(f"cannot clip to the empty range from {low} to {high}")
    return low, high


# In the name scope of the clipping that comes before the mean over trainers, as in Fluid.
ON_TRAINERS = "@CLIP"


class BaseErrorClipAttr:
    """What a variable's `error_clip` may be."""

    def _append_clip_op(self, block: Block, grad_name: str) -> None:
        raise NotImplementedError


class ErrorClipByValue(BaseErrorClipAttr):
    """Clips the gradient that flows back through a variable. `min` is `-max` by default."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.min, self.max = _bounds(max, min)

    def _append_clip_op(self, block: Block, grad_name: str) -> None:
        bounds = {"min": self.min, "max": self.max}
        block.append_op("clip", {"X": grad_name}, {"Out": grad_name}, bounds)


def error_clip_callback(block: Block, context: Mapping[str, Any]) -> None:
    """A callback for `append_backward` that honours each variable's `error_clip`."""
    for name in filter(context.__contains__, block.ops[-1].output_arg_names):
        clip = getattr(block.find_var(context[name]), "error_clip", None)
        if isinstance(clip, BaseErrorClipAttr):
            clip._append_clip_op(block, name)
        elif clip is not None:
            raise TypeError(f"the error_clip of {context[name]!r} must be an ErrorClipByValue")


class GradientClipBase:
    """Called with pairs of a parameter and its gradient, it returns them clipped.

    Args:
        need_clip: Says of a parameter whether to clip its gradient. By default its own does.
    """

    def __init__(self, need_clip: Filter = None) -> None:
        if need_clip is not None and not callable(need_clip):
            raise TypeError(f"need_clip must be a function of a parameter, not {need_clip!r}")
        self._need_clip_func = need_clip

    def __call__(self, params_grads: Iterable[Any]) -> list[Pair]:
        pairs = [(param, grad) for param, grad in params_grads if grad is not None]
        if any(getattr(param, "gradient_clip_attr", None) for param, _ in pairs):
            warnings.warn("the optimizer's grad_clip overrides set_gradient_clip", stacklevel=2)
        return self._dygraph_clip(pairs) if mode.tracer else self._static_clip(pairs)

    def _static_clip(self, params_grads: Sequence[Pair]) -> list[Pair]:
        clipped = self._clip_some(params_grads, preset=False)
        return [(param, clipped.get(param.name, grad)) for param, grad in params_grads]

    # A subclass that was written for Fluid overrides either.
    _dygraph_clip = _static_clip

    def _clip_some(self, pairs: Sequence[Pair], preset: bool) -> dict[str, Variable]:
        is_chosen = self._need_clip_func or (lambda param: getattr(param, "need_clip", True))
        pairs = [pair for pair in pairs if is_chosen(pair[0])]
        if not pairs:
            return {}
        block, clipped = pairs[0][0].block.program.current_block(), {}
        start = len(block.ops)
        with name_scope(f"gradient_clip_{ON_TRAINERS}" if preset else "gradient_clip"):
            clip = self._prepare(pairs, preset)
            for param, grad in pairs:
                with block.program._optimized_guard([param, grad]):
                    clipped[param.name] = clip(grad)
        _relabel(block.ops[start:], {name: grad.name for name, grad in clipped.items()})
        return clipped

    def _prepare(self, pairs: Sequence[Pair], preset: bool) -> Callable[[Variable], Variable]:
        """The function that clips one gradient. `preset` says that `set_gradient_clip` chose it."""
        raise NotImplementedError

    def _group(self) -> Hashable:
        """Parameters whose clips agree in this are clipped together."""
        return self


def _relabel(ops: Iterable[Operator], gradients: Mapping[str, str]) -> None:
    """Have each op that clips for a parameter name its clipped gradient."""
    for op in ops:
        if (owners := op.attrs.get("op_role_var")) and owners[0] in gradients:
            op._set_attr("op_role_var", [owners[0], gradients[owners[0]]])


def _correct_clip_op_role_var(
    params_grads: Iterable[Pair], param_new_grad_name_dict: Mapping[str, str]
) -> None:
    """What a subclass that was written for Fluid calls at the end of `_static_clip`."""
    for program in {param.block.program for param, _ in params_grads}:
        ops = program.global_block().ops
        clipping = (op for op in ops if "gradient_clip" in op.attrs.get("op_namescope", ""))
        _relabel(clipping, param_new_grad_name_dict)


def _of_same_kind(type: str, x: Variable, **arguments: Any) -> Variable:
    """A layer whose result is sparse if `x` is."""
    out = apply(type, X=x, **arguments)
    out.describe(kind=x.kind)
    return out


class GradientClipByValue(GradientClipBase):
    """Clips each element. `min` is `-max` by default."""

    def __init__(self, max: float, min: float | None = None, need_clip: Filter = None) -> None:
        super().__init__(need_clip)
        self.min, self.max = _bounds(max, min)

    def _prepare(self, pairs: Sequence[Pair], preset: bool) -> Callable[[Variable], Variable]:
        return lambda grad: _of_same_kind("clip", grad, min=self.min, max=self.max)


class GradientClipByNorm(GradientClipBase):
    """Scales each gradient down to a norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: Filter = None) -> None:
        super().__init__(need_clip)
        self.clip_norm = float(clip_norm)

    def _prepare(self, pairs: Sequence[Pair], preset: bool) -> Callable[[Variable], Variable]:
        return lambda grad: _of_same_kind("clip_by_norm", grad, max_norm=self.clip_norm)


class GradientClipByGlobalNorm(GradientClipBase):
    """Scales all gradients alike, so that together they have a norm of at most `clip_norm`."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: Filter = None
    ) -> None:
        super().__init__(need_clip)
        self.clip_norm, self.group_name = float(clip_norm), group_name

    def _group(self) -> Hashable:
        return self.group_name

    def _prepare(self, pairs: Sequence[Pair], preset: bool) -> Callable[[Variable], Variable]:
        guard, dtype = pairs[0][0].block.program._optimized_guard, pairs[0][1].dtype
        # Fluid's two ways of asking for this make the same ops in different orders.
        if preset:
            with guard(pairs[0]):
                limit = fill_constant([1], dtype, self.clip_norm)
        squares = []
        for pair in pairs:
            with guard(pair):
                squares.append(_sum_of_squares(pair[1]))
        with guard(pairs[0 if preset else -1]):
            norm = apply("sqrt", X=sums(squares))
            limit = limit if preset else fill_constant([1], dtype, self.clip_norm)
            scale = apply("elementwise_div", X=limit, Y=apply("elementwise_max", X=limit, Y=norm))
        return lambda grad: _of_same_kind("elementwise_mul", grad, Y=scale)


def _sum_of_squares(grad: Variable) -> Variable:
    if grad.type == VarType.SELECTED_ROWS:
        grad = apply("get_tensor_from_selected_rows", X=_of_same_kind("merge_selected_rows", grad))
    return apply("reduce_sum", X=apply("square", X=grad), dim=[0], reduce_all=True)


ClipByValue = GradientClipByValue
ClipByNorm = GradientClipByNorm
ClipByGlobalNorm = GradientClipByGlobalNorm


def set_gradient_clip(
    clip: GradientClipBase,
    param_list: Iterable[Parameter | str] | None = None,
    program: Program | None = None,
) -> None:
    """Choose the clipping of some parameters, by default all, for a later `minimize`."""
    if not isinstance(clip, GradientClipBase):
        raise TypeError(f"clip must be one of the GradientClipBy classes, not {clip!r}")
    block = (program or default_main_program()).global_block()
    chosen = block.all_parameters() if param_list is None else list(param_list)
    params = [block.var(each) if isinstance(each, str) else each for each in chosen]
    if not all(isinstance(param, Parameter) for param in params):
        raise TypeError("param_list must hold parameters, or their names")
    updates = filter(is_optimizer, block.ops)
    updated = {name for op in updates for name in op.inputs.get("Param", ())}
    if updated and all(
        p.name in updated for p in params if isinstance(p, Parameter) and p.trainable
    ):
        raise BuildError(
            "set_gradient_clip comes after minimize, so nothing would be clipped. "
            "Call it earlier, or give the optimizer a grad_clip"
        )
    if any(param.name in updated for param in params):
        warnings.warn("set_gradient_clip does not affect an earlier minimize", stacklevel=2)
    clip = copy.copy(clip)
    for param in params:
        param.gradient_clip_attr = clip  # type: ignore[attr-defined]


def append_gradient_clip_ops(param_grads: Iterable[Any]) -> list[Pair]:
    """Clip as `set_gradient_clip` has chosen."""
    param_grads = list(param_grads)
    groups: dict[Hashable, tuple[GradientClipBase, list[Pair]]] = {}
    for param, grad in param_grads:
        if grad is not None and (clip := getattr(param, "gradient_clip_attr", None)):
            first, members = groups.setdefault(clip._group(), (clip, []))
            if getattr(first, "clip_norm", None) != getattr(clip, "clip_norm", None):
                raise ValueError(f"the group {clip.group_name!r} has two different clip_norm")
            members.append((param, grad))
    clipped: dict[str, Variable] = {}
    for clip, members in groups.values():
        clipped |= clip._clip_some(members, preset=True)
    return [(param, clipped.get(param.name, grad)) for param, grad in param_grads]
