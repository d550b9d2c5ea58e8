"""The first call that Fluid's installation guide asks for."""

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.fluid import layers, optimizer, unique_name
from fluidjax.fluid.data import data
from fluidjax.fluid.executor import Executor
from fluidjax.fluid.framework import Program, _current_expected_place, program_guard
from fluidjax.fluid.initializer import Constant
from fluidjax.runtime.scope import Scope

__all__ = ["run_check"]


def run_check() -> None:
    """Train a small network for a step, and raise unless its losses are the right ones."""
    main, startup, scope, place = Program(), Program(), Scope(), _current_expected_place()
    with program_guard(main, startup), unique_name.guard():
        y = layers.fc(data("x", [None, 2]), 1, param_attr=Constant(1.0), bias_attr=False)
        loss = layers.mean(layers.square(y))
        optimizer.SGD(0.05).minimize(loss)
    executor, feed = Executor(place, precision="float32"), {"x": np.array([[1, 2]], np.float32)}
    executor.run(startup, scope=scope)
    losses = [executor.run(main, feed, [loss], scope=scope)[0].item() for _ in range(2)]
    if not np.allclose(losses, [9, 2.25]):
        raise FluidError(f"on {place}, a network gave the losses {losses} rather than [9, 2.25]")
    print(f"fluidjax is installed successfully: it trained a Fluid program on {place.device}.")
