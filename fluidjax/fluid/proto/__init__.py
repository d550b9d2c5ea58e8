"""Paddle's messages, under the names that its generated modules give them."""

# ruff: noqa: F401
from fluidjax.fluid import missing
from fluidjax.fluid.proto import framework_pb2
from fluidjax.formats import data_feed_pb2

__getattr__ = missing.explainer(__name__, "fluid.proto")
