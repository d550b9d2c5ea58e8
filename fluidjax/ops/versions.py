"""The values of `paddle_version` at which ops changed their behaviour.

Each point of change is recorded from the releases on either side of it, in
tests/recorder/cases/releases.py.
"""

FLUID_1_8_2, FLUID = 1_008_002, 1_008_005
PADDLE_2, PADDLE_2_1, PADDLE_2_2 = 2_000_000, 2_001_000, 2_002_000
PADDLE_2_3, PADDLE_2_4 = 2_003_000, 2_004_000
ZERO_DIM = PADDLE_2_5 = 2_005_000  # it brought tensors without dimensions
PADDLE_2_6, PADDLE_3, PADDLE_3_3 = 2_006_000, 3_000_000, 3_003_000
