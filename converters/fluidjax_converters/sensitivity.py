"""How far rounding alone moves a model's results.

A quantised model rounds its activations, so a difference in the last bit becomes a whole step,
and spreads. No two engines agree on such a model more closely than it agrees with itself.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax_converters.comparison import Difference, compare
from fluidjax_converters.samples import Sample
from fluidjax_converters.sources import Source

# About what the order of its terms does to a sum of float32.
_NUDGE = 1e-6
# Both the error and the movement are one draw of the same noise.
_MARGIN = 4


def within_noise(
    source: Source, samples: Sequence[Sample], differences: Sequence[Difference]
) -> list[Difference]:
    """`differences`, one for each fetch, with those passed that rounding accounts for."""
    random = np.random.default_rng(0)

    def nudged(x: Any) -> Any:
        if getattr(x, "dtype", None) != np.float32 or not hasattr(x, "shape"):
            return x
        return (x * random.uniform(1 - _NUDGE, 1 + _NUDGE, x.shape)).astype(np.float32)

    params = {name: nudged(x) for name, x in source.params.items()}
    twin = Source(source.program, params, list(source.expected), source.fetch_names)
    runs = [(twin.run(feed), results) for feed, results in samples]

    def judged(index: int, difference: Difference) -> Difference:
        moved = max(compare("", got[index], results[index]).error for got, results in runs)
        is_float = all(x.dtype.kind == "f" for x, _ in runs[0][1][index])
        is_noise = is_float and difference.error <= _MARGIN * moved < math.inf
        return dataclasses.replace(difference, passed=difference.passed or is_noise)

    return [judged(*each) for each in enumerate(differences)]
