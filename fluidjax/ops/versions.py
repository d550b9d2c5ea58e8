"""The values of `paddle_version` at which ops changed their behaviour."""

FLUID, PADDLE_2, PADDLE_2_1, PADDLE_2_3 = 1_008_005, 2_000_000, 2_001_000, 2_003_000
ZERO_DIM, PADDLE_2_6 = 2_005_000, 2_006_000  # 2.5 brought tensors without dimensions
