"""What tells a process its place in the job."""

from fluidjax.fluid import missing

__getattr__ = missing.explainer(__name__, "fluid.incubate.fleet.base")
