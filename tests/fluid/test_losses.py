"""We train our programs to the losses that Fluid 1.8.5 reached with them."""

import json

import numpy as np
import pytest

from fluidjax import fluid
from tests.fluid import losses

RECORDED = json.loads(losses.FIXTURE.read_text())
# Each costs a compilation. For the others, the differential test shows that the program is Fluid's.
CHOSEN = [
    "branches",
    "clip_by_global_norm",
    "limits_inside_a_loop",
    "lookahead",
    "loop_over_an_array",
    "optimizers_in_branches",
    "optimizers_in_nested_branches",
    "optimizers_in_turn",
    "optimizers_in_turn_in_branches",
    "rows_split_between_branches",
    "rules_with_attributes",
    "static_rnn",
]


@pytest.mark.parametrize("name", CHOSEN)
def test_losses(name):
    got = losses.train(fluid, *losses.build(fluid, name))
    np.testing.assert_allclose(got, RECORDED[name], rtol=1e-4)
