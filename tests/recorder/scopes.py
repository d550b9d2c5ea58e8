"""Values into and out of a scope, through the API that Paddle and `fluidjax.fluid` share."""

import numpy as np

from tests.recorder.fixture import Sparse, Tensor


def fill(target, tensor, place):
    target.set(tensor.array, place)
    target.set_lod(tensor.lod)
    return target


def capture(tensor):
    return Tensor(np.array(tensor), [[int(offset) for offset in level] for level in tensor.lod()])


def write(scope, name, value, place):
    if isinstance(value, Sparse):
        target = scope.var(name).get_selected_rows()
        target.set_height(value.height)
        target.set_rows(value.rows)
        target.get_tensor().set(value.array, place)
    else:
        fill(scope.var(name).get_tensor(), value, place)


def read(scope, name, sparse):
    if not sparse:
        return capture(scope.find_var(name).get_tensor())
    found = scope.find_var(name).get_selected_rows()
    return Sparse(np.array(found.get_tensor()), [int(r) for r in found.rows()], int(found.height()))


def run(fluid, program, scope, feed, fetch, place):
    """One step, from and to `Tensor`s by name."""
    tensor = getattr(fluid, "LoDTensor", None) or fluid.core.DenseTensor
    feed = {name: fill(tensor(), value, place) for name, value in feed.items()}
    values = fluid.Executor(place).run(
        program, feed=feed, fetch_list=list(fetch), scope=scope, return_numpy=False
    )
    return {name: capture(values[index]) for index, name in enumerate(fetch)}
