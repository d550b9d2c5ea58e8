"""Training on several machines."""

from fluidjax.fluid import missing

__getattr__ = missing.explainer(__name__, "fluid.incubate.fleet")
