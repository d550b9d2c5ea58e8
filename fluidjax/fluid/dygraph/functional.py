"""A way out: a layer as a pure function of its parameters, for JAX's transformations."""

from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import numpy as np

from fluidjax.bridge.step import spoiled, traced_step
from fluidjax.bridge.wide import check_untruncated
from fluidjax.errors import FeedError, UnsupportedError
from fluidjax.fluid import mode
from fluidjax.fluid.dygraph.layers import Layer
from fluidjax.fluid.dygraph.tracer import Tracer
from fluidjax.fluid.framework.varbase import VarBase
from fluidjax.runtime.eager.pure import PureTape, data_of
from fluidjax.runtime.eager.values import Value
from fluidjax.runtime.options import Options

__all__ = ["PureLayer"]


class PureLayer:
    """A `Layer` with the interface of a `fluidjax.Model`. Calling it leaves the layer as it was.

    Attributes:
        params: Copies of the parameters, by their keys in `named_parameters`.
        trainable_names: Those that descent should change.
    """

    def __init__(self, layer: Layer) -> None:
        self._layer, self._parameters = layer, dict(layer.named_parameters())
        self.params = {key: parameter.numpy() for key, parameter in self._parameters.items()}
        self.trainable_names = [
            key for key, p in self._parameters.items() if p.trainable and not p.stop_gradient
        ]

    def apply(self, params: Mapping[str, Any], *inputs: Any, **kwargs: Any) -> Any:
        """What the layer returns after `eval`. Arrays among the inputs reach it as variables.

        An index out of range raises where values are known. Where they are traced, it turns the
        results to NaN, or to the lowest integer.
        """
        return self._run(params, (inputs, kwargs), None, training=False)[0]

    def apply_training(
        self, params: Mapping[str, Any], *inputs: Any, key: jax.Array, **kwargs: Any
    ) -> tuple[Any, dict[str, Any]]:
        """`apply` after `train`: dropout draws from `key`, and batch norm measures the batch.

        Returns:
            The results, and the new values of the running statistics.
        """
        return self._run(params, (inputs, kwargs), key, training=True)

    def update_layer(self, params: Mapping[str, Any]) -> None:
        """Copy values back into the layer's parameters."""
        self._check(params)
        for name, parameter in self._parameters.items():
            parameter.set_value(np.asarray(params[name], parameter.numpy_dtype))

    def _check(self, params: Mapping[str, Any]) -> None:
        if odd := params.keys() ^ self._parameters.keys():
            raise FeedError(f"only one of params and the layer has {min(odd)!r}")
        for name, parameter in self._parameters.items():
            if list(shape := np.shape(params[name])) != parameter.shape:
                raise FeedError(
                    f"{name!r} must have the shape {parameter.shape}, not {list(shape)}"
                )

    def _run(
        self, params: Mapping[str, Any], arguments: Any, key: jax.Array | None, training: bool
    ) -> tuple[Any, dict[str, Any]]:
        self._check(params)
        check_untruncated("an input", arguments)
        tape, layers = PureTape(key), [self._layer, *self._layer.sublayers()]
        flags = [layer.training for layer in layers]

        def body() -> tuple[Any, dict[str, Any]]:
            given = {name: _value(params[name]) for name in self._parameters}
            for name, parameter in self._parameters.items():
                tape.write(parameter, given[name])
            inputs, kwargs = jax.tree.map(_as_variable, arguments)
            results = jax.tree.map(_as_array, self._layer(*inputs, **kwargs))
            held = {name: parameter.current for name, parameter in self._parameters.items()}
            changed = [name for name in held if training and held[name] is not given[name]]
            return results, {name: held[name].data for name in changed}

        with mode.switched_to(_PureTracer(tape, training)), Options.resolve().tracing():
            try:
                for layer in layers:
                    layer.training = training
                results, updates, outcome = traced_step(body, params)
            finally:
                tape.restore()
                for layer, flag in zip(layers, flags, strict=True):
                    layer.training = flag
        outcome.throw()
        return jax.tree.map(lambda x: spoiled(x, outcome) if _is_array(x) else x, results), updates


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | jax.Array)


def _value(array: Any) -> Value:
    return Value.of(array.view() if isinstance(array, np.ndarray) else array)


def _as_variable(x: Any) -> Any:
    return VarBase.holding(_value(x)) if _is_array(x) else x


def _as_array(x: Any) -> Any:
    return data_of(x) if isinstance(x, VarBase) else x


class _PureTracer(Tracer):
    """Test mode does not stop gradients here. `no_grad` still does."""

    def __init__(self, tape: PureTape, training: bool) -> None:
        super().__init__(None, tape)
        self._training = training

    @property
    def is_test(self) -> bool:
        return not (self._training and self._train_mode)

    def enter(self, layer: Any) -> None:
        """There are no steps to find."""

    def finish(self) -> None:
        """Nothing is ever put off."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "a pure function can neither make parameters nor call backward or grad. Call the layer "
            "once before making a PureLayer of it, and use jax.grad"
        )

    backward = gradients = create_parameter = _refuse
