"""Layers that hold other layers, or parameters, in order."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Any, Self

from fluidjax.fluid.dygraph.layers import Layer
from fluidjax.fluid.framework.errors import BuildTypeError

__all__ = ["LayerList", "ParameterList", "Sequential"]


class Sequential(Layer):
    """Layers, or pairs of a name and a layer, each applied to the result of the one before."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for place, item in enumerate(layers):
            self.add_sublayer(*(item if isinstance(item, tuple) else (str(place), item)))

    def __getitem__(self, name: int | str) -> Any:
        return self._sub_layers[str(name)]

    def __setitem__(self, name: int | str, layer: Layer) -> None:
        self.add_sublayer(str(name), layer)

    def __delitem__(self, name: int | str) -> None:
        del self._sub_layers[str(name)]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class ParameterList(Layer):
    """A list whose parameters count as a layer's."""

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, idx: int) -> Any:
        return list(self)[idx]

    def __setitem__(self, idx: int, param: Any) -> None:
        self.add_parameter(list(self._parameters)[idx], param)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def append(self, parameter: Any) -> Self:
        self.add_parameter(str(len(self)), parameter)
        return self


class LayerList(Layer):
    """A list whose layers count as sublayers. They are named by their places."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def _edit(self, method: str, *arguments: Any) -> None:
        getattr(layers := list(self), method)(*arguments)
        if strangers := [layer for layer in layers if not isinstance(layer, Layer | None)]:
            raise BuildTypeError(f"a LayerList holds layers, not {strangers[0]!r}")
        self._sub_layers = collections.OrderedDict((str(i), x) for i, x in enumerate(layers))

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, str):
            return self._sub_layers[idx]
        return type(self)(list(self)[idx]) if isinstance(idx, slice) else list(self)[idx]

    def __setitem__(self, idx: int | slice, sublayer: Any) -> None:
        self._edit("__setitem__", idx, sublayer)

    def __delitem__(self, idx: int | slice) -> None:
        self._edit("__delitem__", idx)

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def append(self, sublayer: Layer) -> Self:
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def insert(self, index: int, sublayer: Layer) -> None:
        self._edit("insert", index, sublayer)

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        for sublayer in list(sublayers):
            self.append(sublayer)
        return self
