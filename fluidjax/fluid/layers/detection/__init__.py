"""Layers for object detection."""

# ruff: noqa: F401, F403
from fluidjax.fluid.layers.detection.anchors import *
from fluidjax.fluid.layers.detection.boxes import *
from fluidjax.fluid.layers.detection.proposals import *
from fluidjax.fluid.layers.detection.single_shot import *
from fluidjax.fluid.layers.detection.suppression import *
from fluidjax.fluid.layers.detection.suppression import detection_map
