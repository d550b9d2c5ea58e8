"""`fleet` for scripts that start parameter servers."""

from fluidjax.fluid import missing

__getattr__ = missing.explainer(__name__, "fluid.incubate.fleet.parameter_server")
