"""Replacing a model's last layer by one for other classes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fluidjax import fluid, ir
from fluidjax.errors import FluidError
from fluidjax.fluid.data import data
from fluidjax.fluid.framework import Program, Variable, program_guard
from fluidjax.ir.passes.modes import between
from fluidjax.spelling import option
from fluidjax.workflows.inputs.image_feeds import image_input, is_channels_last
from fluidjax.workflows.training.objective import editable

FEATURES = "features"

_MOST_FLATTENED = 4096
# The length of the head's input. With it, Adam's usual rate suits any number of features.
_LENGTH = 50


def backbone(model: ir.Program, cut: str) -> ir.Program:
    """The model up to `cut`, averaged over space or time if that varies or is large."""
    body = between(model, None, [cut])
    main, feeds = editable(body), body.feed_names
    variable = main.global_block().var(cut)
    shape, dtype = variable.shape, variable.numpy_dtype
    if variable.persistable or not feeds:
        raise FluidError(f"{cut!r} does not depend on the inputs, so no head can learn from it")
    if variable.lod_level or dtype is None or dtype.kind != "f":
        raise FluidError(
            f"{cut!r} is not a row of floats for each instance. Choose another {option('cut')}"
        )
    if len(shape) > 2 and (min(shape[1:]) < 0 or math.prod(shape[1:]) > _MOST_FLATTENED):
        image = image_input(model, model.feed_names)
        is_last = len(shape) == 3 or (image is not None and is_channels_last(image.shape))
        axes = list(range(1, len(shape) - 1) if is_last else range(2, len(shape)))
        with program_guard(main, Program()), fluid.unique_name.guard(f"{_prefix(model)}_input_"):
            variable = fluid.layers.reduce_mean(variable, axes)
    return _finished(main, feeds, variable)


@dataclasses.dataclass(frozen=True)
class Head:
    """Standardizes features, and gives the softmax of a linear layer that starts from zero.

    Attributes:
        constants: The standardization, by name.
        weights: What is trained.
    """

    prefix: str
    constants: Mapping[str, np.ndarray]
    weights: Mapping[str, np.ndarray]

    @classmethod
    def new(cls, body: ir.Program, mean: np.ndarray, variance: np.ndarray, classes: int) -> "Head":
        prefix, (name,) = _prefix(body), body.fetch_names
        dtype = body.global_block().vars[name].numpy_dtype
        if name not in body.feed_names:  # or a unit that is all but dead would be all noise
            variance = variance + 0.01 * variance.mean()
        varies = variance > (1e-6 * mean) ** 2
        scale = varies * _LENGTH / np.sqrt(len(mean) * np.where(varies, variance, 1))
        constants = {f"{prefix}.mean": mean.astype(dtype), f"{prefix}.scale": scale.astype(dtype)}
        shapes = {f"{prefix}.w_0": (len(mean), classes), f"{prefix}.b_0": (classes,)}
        return cls(prefix, constants, {n: np.zeros(shape, dtype) for n, shape in shapes.items()})

    def on(self, body: ir.Program) -> ir.Program:
        main = editable(body)
        return self._append(main, body.feed_names, main.global_block().var(body.fetch_names[0]))

    def alone(self) -> ir.Program:
        """A program that is fed the features."""
        mean, main = next(iter(self.constants.values())), Program()
        with program_guard(main, Program()):
            features = data(FEATURES, [-1, len(mean)], mean.dtype)
        return self._append(main, [FEATURES], features)

    def _append(self, main: Program, feeds: list[str], x: Any) -> ir.Program:
        block, layers = main.global_block(), fluid.layers
        marks_parameters = any(variable.proto.is_parameter for variable in main.list_vars())
        mean, scale, weight, bias = (
            block.create_var(name=name, shape=value.shape, dtype=value.dtype, persistable=True)
            for name, value in {**self.constants, **self.weights}.items()
        )
        if marks_parameters:
            weight.proto.is_parameter = bias.proto.is_parameter = True
        with program_guard(main, Program()), fluid.unique_name.guard(f"{self.prefix}_"):
            if x.shape[1:] != mean.shape:
                x = layers.reshape(x, [-1, *mean.shape])
            x = layers.elementwise_mul(layers.elementwise_sub(x, mean, axis=1), scale, axis=1)
            x = layers.softmax(layers.elementwise_add(layers.mul(x, weight), bias, axis=1))
        return _finished(main, feeds, x)


def _prefix(model: ir.Program) -> str:
    """A model may have been given a head before."""
    names = model.global_block().vars
    prefixes = ("head", *(f"head{number}" for number in range(2, len(names) + 3)))
    return next(prefix for prefix in prefixes if f"{prefix}.mean" not in names)


def _finished(main: Program, feeds: list[str], output: Variable) -> ir.Program:
    main.set_interface(feeds, [output.name])
    return ir.Program(main.to_proto())
