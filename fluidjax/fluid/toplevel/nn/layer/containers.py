"""Paddle 2's `Layer`, and the layers that only hold others."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from fluidjax.fluid import dygraph
from fluidjax.fluid.initializer import Initializer
from fluidjax.fluid.toplevel import paddle2

__all__ = ["Layer", "LayerList", "ParameterList", "Sequential"]


class Layer(dygraph.Layer):
    """One without parameters may be made at import, before `paddle.enable_static()`."""

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        paddle2.require_static(f"the layer {type(self).__name__}")
        dtype = dtype or paddle2.get_default_dtype()
        return super().create_parameter(shape, attr, dtype, is_bias, default_initializer)

    def named_children(self) -> Iterator[tuple[str, Any]]:
        seen = set()
        for name, layer in self._sub_layers.items():
            if layer is not None and layer not in seen:
                seen.add(layer)
                yield name, layer

    def children(self) -> Iterator[Any]:
        return (layer for _, layer in self.named_children())

    def sublayers(self, include_self: bool = False) -> list[dygraph.Layer]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """Call `fn` on each layer below this one, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self


class Sequential(dygraph.Sequential, Layer):
    def __init__(self, *layers: Any) -> None:
        super().__init__(*(tuple(item) if isinstance(item, list) else item for item in layers))

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, str):
            return self._sub_layers[name]
        return type(self)(*list(self)[name]) if isinstance(name, slice) else list(self)[name]


class LayerList(dygraph.LayerList, Layer):
    pass


class ParameterList(dygraph.ParameterList, Layer):
    pass
