"""How far rounding alone moves a model's results.

A quantised model rounds its activations, so a difference in the last bit becomes a whole step,
and spreads. No two engines agree on such a model more closely than it agrees with itself.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax_converters.comparison import Difference, compare
from fluidjax_converters.samples import Sample
from fluidjax_converters.sources import Source

# About what the order of its terms does to a sum of float32.
_NUDGE = 1e-6
# Both the error and the movement are one draw of the same noise.
_MARGIN = 4


def nudged(weights: Mapping[str, Any], seed: int = 0) -> dict[str, Any]:
    """The weights, each changed by up to a millionth. A lone number may be a counter, and stays."""
    random = np.random.default_rng(seed)

    def nudge(x: Any) -> Any:
        if getattr(x, "dtype", None) != np.float32 or math.prod(getattr(x, "shape", ())) == 1:
            return x
        return (x * random.uniform(1 - _NUDGE, 1 + _NUDGE, x.shape)).astype(np.float32)

    return {name: nudge(x) for name, x in weights.items()}


def with_noise(
    source: Source, samples: Sequence[Sample], differences: Sequence[Difference]
) -> list[Difference]:
    """`differences`, one for each fetch, with their noise measured."""
    twin = source.with_params(nudged(source.params))
    runs = [(twin.run(feed), results) for feed, results in samples]
    return [
        dataclasses.replace(each, noise=max(compare("", a[i], b[i]).error for a, b in runs))
        for i, each in enumerate(differences)
    ]


def is_noise(difference: Difference) -> bool:
    """Whether rounding accounts for the error."""
    return difference.noise is not None and difference.error <= _MARGIN * difference.noise


def within_noise(
    source: Source, samples: Sequence[Sample], differences: Sequence[Difference]
) -> list[Difference]:
    """`differences`, with those passed that are of floats, and that rounding accounts for."""
    judged = []
    for each, value in zip(with_noise(source, samples, differences), samples[0][1], strict=True):
        is_smooth = each.noise != math.inf and all(x.dtype.kind == "f" for x, _ in value)
        passed = each.passed or (is_smooth and is_noise(each))
        judged.append(dataclasses.replace(each, passed=passed))
    return judged
