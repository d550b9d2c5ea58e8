import numpy as np

from fluidjax.runtime.executor import Executor
from tests import recordings


def test_bfloat16_training_follows_fluid_and_keeps_float32_state():
    case, executor = recordings.load("sentiment_conv"), Executor(precision="bfloat16")
    scope = recordings.scope_of(case.state)
    for feed, fetches in zip(case.feeds, case.fetches, strict=True):
        name, expected = next(iter(fetches.items()))
        (loss,) = executor.run(case.program, feed, [name], scope=scope)
        np.testing.assert_allclose(loss, expected, rtol=2e-2)
    assert all(scope.read(name).dtype == value.dtype for name, value in case.final.items())
