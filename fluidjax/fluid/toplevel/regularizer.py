"""`paddle.regularizer`: Fluid's, with the argument's name in Paddle 2."""

from fluidjax.fluid import regularizer as fluid

WeightDecayRegularizer = fluid.WeightDecayRegularizer


class L1Decay(fluid.L1DecayRegularizer):
    def __init__(self, coeff: float = 0.0) -> None:
        super().__init__(coeff)


class L2Decay(fluid.L2DecayRegularizer):
    def __init__(self, coeff: float = 0.0) -> None:
        super().__init__(coeff)
