"""Runs declared cases under a real Paddle, and stores what it computed. See README.md."""

from tests.recorder.declare import FLUID, PADDLE_2, Op, Steps, case
from tests.recorder.fixture import Sparse, Tensor

__all__ = ["FLUID", "PADDLE_2", "Op", "Sparse", "Steps", "Tensor", "case"]
