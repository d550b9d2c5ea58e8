"""Taking training steps on one device."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FeedError
from fluidjax.formats.files import listing
from fluidjax.ir import Graph
from fluidjax.runtime.feeds import FeedSpec
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.runner import Runner
from fluidjax.runtime.tensor import to_user
from fluidjax.values import Ragged
from fluidjax.values.buckets import Bucket, choose_bucket
from fluidjax.values.instances import as_declared_shape
from fluidjax.values.ragged import rows_like, values_of
from fluidjax.workflows.training.task import TrainingTask

_BUCKETS_KEPT = 24


class Stepper:
    """Runs a job's program on batches. A step that fails changes nothing.

    Attributes:
        variables: The state, on the device. A step overwrites its arrays.
        buckets: The sizes that ragged batches have been padded to. Rounding depends on them, so
            they are chosen here, where a checkpoint can record them, and not by the runner.
    """

    def __init__(
        self,
        job: TrainingTask,
        metrics: Sequence[str] = (),
        device: Any = None,
        precision: str | None = None,
    ) -> None:
        self._label, self._device = job.label, device_of(device)
        graph = Graph(job.program.global_block())
        computation = Computation.of_step(graph, job.feed_names, [job.loss, *metrics])
        self._expected = [
            FeedSpec(name, node.variable, strict=True, check_dims=name == job.label)
            for name, node in computation.feeds.items()
        ]
        self._runner = Runner(computation, self._device, Options.resolve(precision))
        self.variables: dict[str, Any] = {}
        self.buckets: list[Bucket] = []

    def set(self, variables: Mapping[str, Any]) -> None:
        with jax.enable_x64(True):
            self.variables |= jax.device_put(dict(variables), self._device)

    def step(self, batch: Mapping[str, Any], seed: int, number: int) -> list[float]:
        """Train on one batch, and return the mean of the loss and of each metric."""
        env = self._runner.computation.bind(self.variables, self._padded(self._convert(batch)))
        fetches = self._runner.run(env, KeySource(seed, (number,)), self.variables.__setitem__)
        return [float(np.mean(to_user(value, return_numpy=True))) for value in fetches]

    def _convert(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if lacking := [one.name for one in self._expected if one.name not in batch]:
            raise FeedError(
                f"the data lacks {listing(map(repr, lacking))}, which the program needs"
            )
        feed = {}
        for one in self._expected:
            value = as_declared_shape(batch[one.name], one.shape)
            if one.name == self._label and one.dtype is not None and one.dtype.kind == "f":
                value = rows_like(value, values_of(value).astype(one.dtype))  # such as 0 and 1
            feed[one.name] = one.convert(value)
        return feed

    def _padded(self, feed: dict[str, Any]) -> dict[str, Any]:
        ragged = {name: value for name, value in feed.items() if isinstance(value, Ragged)}
        if not ragged:
            return feed
        batch = list(ragged.values())
        alike = [bucket for bucket in self.buckets if bucket.sizes[0][0] == batch[0].sizes[0]]
        bucket = choose_bucket(batch, alike)
        if bucket not in self.buckets:
            self.buckets = [*self.buckets, bucket][-_BUCKETS_KEPT:]
        with jax.enable_x64(True):  # the runner leaves alone what is already on the device
            padded = jax.device_put(bucket.pad(batch), self._device)
        return feed | dict(zip(ragged, padded, strict=True))
