"""Probability distributions whose parameters are variables, arrays or numbers."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import control_flow, nn, tensor

__all__ = ["Categorical", "MultivariateNormalDiag", "Normal", "Uniform"]

_LOG_2PI = math.log(2 * math.pi)


def _variables(*parameters: Any) -> list[Variable]:
    """The parameters if all are variables; otherwise float32 constants of one shape."""
    given = [isinstance(x, Variable) for x in parameters]
    if all(given):
        return list(parameters)
    if any(given):
        raise ValueError("a distribution's parameters must all be variables, or all be numbers")
    arrays = np.broadcast_arrays(*(np.array(x, np.float32, ndmin=1) for x in parameters))
    return [tensor.assign(array) for array in arrays]


class Distribution:
    """What every distribution may have."""

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        raise NotImplementedError(f"{type(self).__name__} has no `sample`")

    def entropy(self) -> Variable:
        raise NotImplementedError(f"{type(self).__name__} has no `entropy`")

    def log_prob(self, value: Variable) -> Variable:
        raise NotImplementedError(f"{type(self).__name__} has no `log_prob`")

    def kl_divergence(self, other: Self) -> Variable:
        raise NotImplementedError(f"{type(self).__name__} has no `kl_divergence`")


class _LocationScale(Distribution):
    """A family of the form `location + scale * noise`."""

    _is_scalar: bool

    def _draw(
        self, noise: Any, location: Variable, scale: Variable, shape: Sequence[int]
    ) -> Variable:
        batch = location + scale
        sizes = [nn.shape(batch)[i] if n < 0 else n for i, n in enumerate(batch.shape)]
        draws = nn.elementwise_add(nn.elementwise_mul(noise([*shape, *sizes]), scale), location)
        return nn.reshape(draws, list(shape)) if self._is_scalar else draws


class Uniform(_LocationScale):
    """Equally likely between `low` and `high`."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = _variables(low, high)
        self._is_scalar = np.isscalar(low) and np.isscalar(high)

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        """Draws in `shape` followed by the shape of the parameters."""

        def noise(sizes: Any) -> Variable:
            return nn.uniform_random(sizes, self.low.dtype, min=0.0, max=1.0, seed=seed)

        return self._draw(noise, self.low, self.high - self.low, shape)

    def entropy(self) -> Variable:
        return nn.log(self.high - self.low)

    def log_prob(self, value: Variable) -> Variable:
        less = control_flow.less_than
        inside = nn.logical_and(less(self.low, value), less(value, self.high))
        return nn.log(tensor.cast(inside, value.dtype)) - self.entropy()


class Normal(_LocationScale):
    """Gaussian, with mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = _variables(loc, scale)
        self._is_scalar = np.isscalar(loc) and np.isscalar(scale)

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        """Draws in `shape` followed by the shape of the parameters."""

        def noise(sizes: Any) -> Variable:
            return nn.gaussian_random(sizes, seed=seed, dtype=self.loc.dtype)

        return self._draw(noise, self.loc, self.scale, shape)

    def entropy(self) -> Variable:
        return tensor.zeros_like(self.loc) + nn.log(self.scale) + (1 + _LOG_2PI) / 2

    def log_prob(self, value: Variable) -> Variable:
        return (nn.square((value - self.loc) / self.scale) + _LOG_2PI) * -0.5 - nn.log(self.scale)

    def kl_divergence(self, other: Self) -> Variable:
        spread, shift = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (nn.square(spread) + nn.square(shift) - 1) * 0.5 - nn.log(spread)


class Categorical(Distribution):
    """The softmax of `logits` along their last axis."""

    def __init__(self, logits: Any) -> None:
        (self.logits,) = _variables(logits)

    def _log_chances(self) -> Variable:
        shifted = self.logits - nn.reduce_max(self.logits, -1, keep_dim=True)
        return shifted - nn.log(nn.reduce_sum(nn.exp(shifted), -1, keep_dim=True))

    def _expected(self, x: Variable) -> Variable:
        return nn.reduce_sum(nn.softmax(self.logits) * x, -1, keep_dim=True)

    def entropy(self) -> Variable:
        return -self._expected(self._log_chances())

    def kl_divergence(self, other: Self) -> Variable:
        return self._expected(self._log_chances() - other._log_chances())


class MultivariateNormalDiag(Distribution):
    """Gaussian, with the mean `loc` and the diagonal covariance matrix `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        (self.loc,), (self.scale,) = _variables(loc), _variables(scale)

    def _variances(self) -> Variable:
        return nn.reduce_sum(self.scale * tensor.eye(self.scale.shape[0], dtype=self.loc.dtype), 1)

    def entropy(self) -> Variable:
        return nn.reduce_sum(nn.log(self._variances()) + (1 + _LOG_2PI)) * 0.5

    def kl_divergence(self, other: Self) -> Variable:
        theirs = other._variances()
        spread, shift = self._variances() / theirs, nn.square(self.loc - other.loc) / theirs
        return nn.reduce_sum(spread + shift - 1 - nn.log(spread)) * 0.5
