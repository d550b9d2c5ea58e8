"""What to tell a script that asks for a part of Paddle that fluidjax does not have."""

import difflib
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from fluidjax.errors import UnsupportedError

PARAMETER_SERVER = (
    "there is no parameter server. Train on one machine with Executor.run or train_from_dataset, "
    "on several devices with CompiledProgram.with_data_parallel, or on several machines with "
    "fluid.incubate.fleet.collective"
)
_ADVICE = {
    "it belongs to dygraph mode, and there are only static graphs. Build the network with "
    "fluid.layers and run it with an Executor, or load a model saved by paddle.jit.save or "
    "TracedLayer with fluidjax.load": """
        dygraph dygraph_utils imperative enable_dygraph disable_dygraph enable_imperative
        disable_imperative disable_static load_dygraph save_dygraph to_variable to_tensor Layer
        BatchNorm BilinearTensorProduct Conv2D Conv2DTranspose Conv3D Conv3DTranspose Dropout
        Embedding GRUUnit GroupNorm InstanceNorm LayerNorm Linear NCE PRelu Pool2D SpectralNorm
        TreeConv BCELoss L1Loss MSELoss NLLLoss VarBase ComplexVariable
    """,
    PARAMETER_SERVER: """
        transpiler parameter_server communicator
        distribute_lookup_table sparse_embedding HashName RoundRobin DistMultiTrainer
    """,
    "custom C++ ops cannot be loaded. Write the op in JAX, and register it with @fluidjax.op": """
        load_op_library
    """,
    "programs are not rewritten for float16. Pass precision='bfloat16' to the Executor": """
        mixed_precision amp
    """,
    "compression is not offered, though quantised models run. Quantise with Paddle, and load the "
    "result with fluidjax.load": "slim quantize QuantizeTranspiler",
    "the datasets are mnist, cifar, flowers, uci_housing, imdb and imikolov. Write a reader for "
    "this one: a function that yields samples": """
        conll05 movielens mq2007 sentiment voc2012 wmt14 wmt16
    """,
    "it belongs to Paddle 2, and the API here is that of Fluid 1.8, under paddle.fluid. Models "
    "that Paddle 2 saved run with paddle.inference or fluidjax.load": "static jit vision hapi",
}
_BY_NAME = {name: advice for advice, names in _ADVICE.items() for name in names.split()}
_PADDLE_2_PACKAGES = {
    "paddle.nn",
    "paddle.optimizer",
    "paddle.io",
    "paddle.tensor",
    "paddle.metric",
}


class MissingName(UnsupportedError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


class MissingModule(UnsupportedError, ImportError):
    """Also an ImportError, so that a script's fallback works."""


def advice_on(path: str) -> str | None:
    """Why a dotted name is missing and what to use, if it is one that is missing on purpose."""
    parts = ["static"] if path in _PADDLE_2_PACKAGES else path.split(".")
    return next((_BY_NAME[part] for part in parts if part in _BY_NAME), None)


def complaint(path: str) -> str:
    advice = advice_on(path) or "it offers the static-graph API of Fluid 1.8"
    return f"fluidjax has no {path}: {advice}."


def explainer(module: str, known_as: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module, which explains the names that it lacks."""

    def explain(name: str) -> NoReturn:
        path = f"{known_as}.{name}"
        public = [known for known in vars(sys.modules[module]) if not known.startswith("_")]
        guessable = not (name.startswith("_") or advice_on(path))
        similar = difflib.get_close_matches(name, public, 1, 0.8) if guessable else []
        raise MissingName(complaint(path) + "".join(f" Did you mean {x}?" for x in similar))

    return explain


class Refusal:
    """Stands for something that scripts import at the top, but need only in one of their modes."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> NoReturn:
        raise MissingName(complaint(self.__dict__.get("_path", name)))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(complaint(self._path))

    __mro_entries__ = __call__
