"""`paddle.distributed`: which of a job's trainers this process is."""

import os

from fluidjax.fluid import missing

__getattr__ = missing.explainer(__name__, "paddle.distributed")


def get_rank() -> int:
    return int(os.environ.get("PADDLE_TRAINER_ID", 0))


def get_world_size() -> int:
    return int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
