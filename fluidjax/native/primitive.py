"""The JAX primitive that stands for a kernel in a trace."""

import abc
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from fluidjax.native import threads


class Kernel(abc.ABC):
    """A hashable function of float32 arrays. Their sizes may be open until it runs."""

    @abc.abstractmethod
    def run(self, *arrays: Any) -> list[Any]:
        """Launch it, on arrays of NumPy's or on traced ones."""

    def reference(self, *arrays: Any) -> list[Any]:
        """The same in plain JAX: for other devices, exports and transformations."""
        raise NotImplementedError(f"{self} only runs a program, on a CPU")

    def bind(self, shapes: Sequence[Sequence[Any]], *arrays: Any) -> list[Any]:
        """The results, which have these shapes."""
        params = {"kernel": self, "shapes": tuple(map(tuple, shapes)), "limit": threads.limit.get()}
        return kernel_p.bind(*arrays, **params)  # type: ignore[no-any-return]


kernel_p = core.Primitive("cpu_kernel")
kernel_p.multiple_results = True
kernel_p.def_impl(lambda *arrays, kernel, **_: kernel.reference(*arrays))
kernel_p.def_abstract_eval(
    lambda *_, shapes, **__: [jax.core.ShapedArray(shape, np.float32) for shape in shapes]
)


def _lower_plainly(context: Any, *arrays: Any, kernel: Kernel, **_: Any) -> Any:
    return mlir.lower_fun(kernel.reference)(context, *arrays)


def _lower(context: Any, *arrays: Any, kernel: Kernel, limit: int | None, **_: Any) -> Any:
    if context.module_context.lowering_parameters.for_export:
        return _lower_plainly(context, *arrays, kernel=kernel)
    with threads.limited(limit):
        return mlir.lower_fun(lambda *xs: kernel.run(*xs))(context, *arrays)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, kernel: Kernel, **params: Any) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]

    def function(*xs: Any) -> list[Any]:
        return kernel.reference(
            *(dict(enumerate(primals)) | dict(zip(moving, xs, strict=True))).values()
        )

    return jax.jvp(
        function, [jnp.asarray(primals[i]) for i in moving], [tangents[i] for i in moving]
    )


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, kernel: Kernel, **_: Any) -> Any:
    results = jax.vmap(kernel.reference, tuple(axes))(*arrays)
    return results, [0] * len(results)


mlir.register_lowering(kernel_p, _lower_plainly)
mlir.register_lowering(kernel_p, _lower, platform="cpu")
ad.primitive_jvps[kernel_p] = _jvp
batching.primitive_batchers[kernel_p] = _batch
