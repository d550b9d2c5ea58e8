"""What Fluid shipped as experimental."""

from fluidjax.fluid import missing

__getattr__ = missing.explainer(__name__, "fluid.incubate")
