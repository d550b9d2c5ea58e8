"""The values of `paddle_version` at which ops changed their behaviour.

From 1.6 on, each point of change is recorded from the releases on either side of it, in
tests/recorder/cases/releases.py. Those of earlier ones, and 1.6.2, come from their sources.
"""

FLUID_1_1, FLUID_1_3, FLUID_1_4, FLUID_1_5 = 1_001_000, 1_003_000, 1_004_000, 1_005_000
FLUID_1_6, FLUID_1_6_2, FLUID_1_7 = 1_006_000, 1_006_002, 1_007_000
FLUID_1_8_2, FLUID_1_8_3, FLUID = 1_008_002, 1_008_003, 1_008_005
PADDLE_2, PADDLE_2_1, PADDLE_2_2 = 2_000_000, 2_001_000, 2_002_000
PADDLE_2_3, PADDLE_2_4 = 2_003_000, 2_004_000
ZERO_DIM = PADDLE_2_5 = 2_005_000  # it brought tensors without dimensions
PADDLE_2_6, PADDLE_3 = 2_006_000, 3_000_000
PADDLE_3_1, PADDLE_3_2, PADDLE_3_3 = 3_001_000, 3_002_000, 3_003_000
