"""Layer: parameters, sublayers, and a `forward` that uses them."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.dygraph.layer_object_helper import LayerObjectHelper
from fluidjax.fluid.dygraph.states import assign_all
from fluidjax.fluid.framework import Parameter, Variable, VarType
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.initializer import Initializer

__all__ = ["Layer"]

Hook = Callable[..., Any]
Sublayer = TypeVar("Sublayer", bound="Layer")

# Before a capital that follows a small letter, or that starts a word after something else.
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


class HookRemoveHelper:
    """The handle of a hook."""

    def __init__(self, hooks: dict[HookRemoveHelper, Hook], hook: Hook) -> None:
        self._hooks, hooks[self] = hooks, hook

    def remove(self) -> None:
        self._hooks.pop(self, None)


class Layer:
    """A part of a network. Parameters and layers that are assigned to its attributes are its own.

    It works in dygraph mode, and in a program too.
    """

    def __init__(self, name_scope: str | None = None, dtype: Any = VarType.FP32) -> None:
        if name_scope is None:
            name_scope = _WORD_START.sub("_", type(self).__name__).lower()
        self.training, self._built, self._dtype = True, False, dtype
        self._full_name = unique_name.generate(name_scope)
        self._helper = LayerObjectHelper(self._full_name)
        self._parameters: dict[str, Any] = collections.OrderedDict()
        self._sub_layers: dict[str, Any] = collections.OrderedDict()
        self._forward_pre_hooks: dict[HookRemoveHelper, Hook] = {}
        self._forward_post_hooks: dict[HookRemoveHelper, Hook] = {}

    def full_name(self) -> str:
        return self._full_name

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `forward`")

    def _build_once(self, *inputs: Any, **kwargs: Any) -> None:
        """Called before the first `forward`, to make parameters whose shapes depend on inputs."""

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if mode.tracer:
            mode.tracer.enter(self)
        for hook in list(self._forward_pre_hooks.values()):
            if (replaced := hook(self, inputs)) is not None:
                inputs = replaced if isinstance(replaced, tuple) else (replaced,)
        if not self._built:
            self._build_once(*inputs, **kwargs)
            self._built = True
        forward = mode.converter(self.forward) if mode.converter else self.forward
        outputs = forward(*inputs, **kwargs)
        for hook in list(self._forward_post_hooks.values()):
            if (replaced := hook(self, inputs, outputs)) is not None:
                outputs = replaced
        return outputs

    def register_forward_pre_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before `forward`. What it returns replaces the inputs."""
        return HookRemoveHelper(self._forward_pre_hooks, hook)

    def register_forward_post_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs, outputs)` afterwards. What it returns replaces the outputs."""
        return HookRemoveHelper(self._forward_post_hooks, hook)

    def train(self) -> None:
        """Put this layer and all below it in training mode, and record the ops of every layer."""
        if mode.tracer:
            mode.tracer.train_mode()
        self.training = True
        for layer in self._children():
            layer.train()

    def eval(self) -> None:
        """Put this layer and all below it in test mode, and stop recording for every layer."""
        if mode.tracer:
            mode.tracer.eval_mode()
        self.training = False
        for layer in self._children():
            layer.eval()

    def _children(self) -> list[Layer]:
        return [layer for layer in self._sub_layers.values() if layer is not None]

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = "float32",
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """A parameter named after this layer, or None if `attr` is False. Assign it to keep it."""
        attr = None if attr == "" else attr
        return self._helper.create_parameter(attr, shape, dtype, is_bias, default_initializer)

    def create_variable(
        self,
        name: str | None = None,
        persistable: bool | None = None,
        dtype: Any = None,
        type: int = VarType.LOD_TENSOR,
    ) -> Variable:
        full = f"{self._full_name}.{name or '_generated_var'}"
        full = full if name else unique_name.generate(full)
        return self._helper.create_variable(type, full, dtype=dtype, persistable=persistable)

    def add_sublayer(self, name: str, sublayer: Sublayer) -> Sublayer:
        if not isinstance(sublayer, Layer):
            raise BuildTypeError(f"the sublayer {name!r} must be a Layer, not {sublayer!r}")
        self._sub_layers[name] = sublayer
        return sublayer

    def add_parameter(self, name: str, parameter: Any) -> Any:
        if not isinstance(parameter, Parameter | None):
            raise BuildTypeError(f"{name!r} must be a Parameter or None, not {parameter!r}")
        self._parameters[name] = parameter
        return parameter

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for table in "_parameters", "_sub_layers":
            if name in own.get(table, ()):
                return own[table][name]
        if "_sub_layers" not in own and name in ("_helper", "_forward_pre_hooks", "_parameters"):
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__()")
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        parameters, layers = own.get("_parameters", {}), own.get("_sub_layers", {})
        is_member = isinstance(value, Parameter | Layer)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
            if not is_member:
                return
        if is_member and "_sub_layers" not in own:
            raise BuildError(
                f"{type(self).__name__} must call super().__init__() before it sets {name}"
            )
        if isinstance(value, Parameter) or name in parameters:
            self.add_parameter(name, value)
            layers.pop(name, None)
        elif value is None and name in layers:
            layers[name] = None
        elif is_member or name in layers:
            self.add_sublayer(name, value)
        else:
            object.__setattr__(self, name, value)
            return
        own.pop(name, None)

    def __delattr__(self, name: str) -> None:
        for table in self._parameters, self._sub_layers:
            if name in table:
                del table[name]
                return
        object.__delattr__(self, name)

    def named_sublayers(
        self,
        prefix: str = "",
        include_sublayers: bool = True,
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
    ) -> Iterator[tuple[str, Layer]]:
        """Each layer below this one, once, with the first path that leads to it."""
        seen = set() if layers_set is None else layers_set
        if include_self and self not in seen:
            seen.add(self)
            yield prefix, self
        for key, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None and layer not in seen:
                yield from layer.named_sublayers(_joined(prefix, key), True, True, seen)

    def sublayers(self, include_sublayers: bool = True) -> list[Layer]:
        return [layer for _, layer in self.named_sublayers("", include_sublayers)]

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Each parameter once, batch norm's statistics included."""
        seen = set()
        for path, layer in self.named_sublayers(prefix, include_sublayers, include_self=True):
            for key, parameter in layer._parameters.items():
                if parameter is not None and parameter not in seen:
                    seen.add(parameter)
                    yield _joined(path, key), parameter

    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def clear_gradients(self) -> None:
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient()

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Any]:
        """The parameters themselves, under every path that leads to one."""
        state = collections.OrderedDict() if destination is None else destination
        for key, parameter in self._parameters.items():
            if parameter is not None:
                state[structured_name_prefix + key] = parameter
        for key, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                state.update(layer.state_dict(None, True, f"{structured_name_prefix}{key}."))
        return state

    def set_dict(
        self,
        stat_dict: Mapping[str, Any],
        include_sublayers: bool = True,
        use_structured_name: bool = True,
    ) -> None:
        """Copy a value into every parameter, or else into none.

        Args:
            use_structured_name: Whether the keys are those of `state_dict`, or parameters' names.
        """
        own = self.state_dict(include_sublayers=include_sublayers)
        if not use_structured_name:
            own = {parameter.name: parameter for parameter in own.values()}
        assign_all(own, stat_dict, self._full_name)

    def load_dict(self, *args: Any, **kwargs: Any) -> None:
        """Another name for `set_dict`."""
        Layer.set_dict(self, *args, **kwargs)


def _joined(prefix: str, key: str) -> str:
    return f"{prefix}.{key}" if prefix else key
