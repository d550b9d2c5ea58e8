"""The words that cases are written in."""

import importlib
import zlib

import numpy as np

from tests.recorder.fixture import Sparse, Tensor

FLUID, PADDLE_2 = "1.8.5", "2.6.2"


class Op:
    """One op. Keywords are its inputs (arrays, `Tensor`, `Sparse`, lists of them) and attributes.

    A keyword that is None is left out, and a trailing underscore is dropped (`lambda_`).

    Args:
        outputs: The slots to compare; by default those that are neither optional nor intermediate.
            `Out*3` is a list of three, and `Mask?` is connected but not compared.
        grad: The input slots to differentiate.
        double: Whether to differentiate the gradient op too.
        state: Inputs updated in place: `"Param"` is written by `ParamOut`. Or {output: input}.
        random: The slots (`Out`, `X@GRAD`) of which only shape and dtype are compared.
        paddle: The release that records the case, or several separated by spaces.
    """

    def __init__(
        self,
        op_type,
        *,
        outputs=None,
        grad="",
        double=False,
        state="",
        random="",
        paddle=FLUID,
        rtol=1e-4,
        atol=1e-5,
        **arguments,
    ):
        self.type = self.label = op_type
        self.outputs, self.grad, self.double = outputs, grad.split(), double
        self.state = state if isinstance(state, dict) else {s + "Out": s for s in state.split()}
        self.random, self.paddle, self.rtol, self.atol = random.split(), paddle, rtol, atol
        self.arguments = {k.rstrip("_"): v for k, v in arguments.items() if v is not None}


class Steps:
    """A whole program, run once for each of `feeds`. Its persistables are compared at the end.

    `build` takes `paddle.fluid` (`paddle` itself in 2.x), adds to the default programs, and returns
    the variables to fetch. `random` names those of which only shape and dtype are compared.
    """

    label = "program"

    def __init__(self, build, feeds, *, random="", paddle=FLUID, rtol=1e-4, atol=1e-5):
        self.build, self.feeds = build, feeds
        self.random, self.paddle, self.rtol, self.atol = random.split(), paddle, rtol, atol


class Draw:
    """Seeded random values. `rng` is the `RandomState` behind them."""

    def __init__(self, name, variant=0):
        self.rng = np.random.RandomState([zlib.crc32(name.encode()), variant])

    def floats(self, *shape, low=-1.0, high=1.0, dtype="float32"):
        """Uniform in [low, high)."""
        return np.asarray(self.rng.uniform(low, high, shape), dtype)

    def ints(self, *shape, low=0, high=10, dtype="int64"):
        """Uniform in [low, high)."""
        return np.asarray(self.rng.randint(low, high, shape), dtype)

    def bools(self, *shape):
        return np.asarray(self.rng.uniform(size=shape) < 0.5)

    def int(self, low, high):
        """A Python integer in [low, high)."""
        return int(self.rng.randint(low, high))

    def float(self, low=0.0, high=1.0):
        return float(np.float32(self.rng.uniform(low, high)))

    def bool(self):
        return self.choice(False, True)

    def choice(self, *options):
        return options[self.rng.randint(len(options))]

    def shape(self, rank, low=1, high=5):
        return [self.int(low, high) for _ in range(rank)]

    def lengths(self, count, low=1, high=5):
        return self.shape(count, low, high)

    def ragged(self, array, *lengths):
        """Give `array` a LoD, from one list of lengths per level."""
        return Tensor(np.asarray(array), [np.cumsum([0, *level]).tolist() for level in lengths])

    def sequences(self, lengths, *row_shape, **options):
        """Floats with a LoD of one level."""
        return self.ragged(self.floats(sum(lengths), *row_shape, **options), lengths)

    def sparse(self, height, count, *row_shape, **options):
        """SelectedRows of `count` rows, which may repeat."""
        rows = self.ints(count, high=height).tolist()
        return Sparse(self.floats(count, *row_shape, **options), rows, height)


def case(function):
    """Mark a generator that takes a `Draw` and yields `Op` or `Steps`."""
    function.is_case = True
    return function


def declared(family, variant=0):
    """The (name, case) pairs of a family. Variant 0 is the committed one."""
    module = importlib.import_module(f"tests.recorder.cases.{family}")
    for title, function in vars(module).items():
        if getattr(function, "is_case", False):
            for index, each in enumerate(function(Draw(title, variant))):
                words = [title, each.label, index] if title != each.label else [title, index]
                yield "-".join(map(str, words + [f"v{variant}"] * bool(variant))), each
