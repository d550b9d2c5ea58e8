"""Fluid's slot files as NumPy batches, for any JAX loop. See docs/data-feeds.md."""

from fluidjax.data.binary import MultiSlotFileInstantDataFeed
from fluidjax.data.box import PaddleBoxDataFeed
from fluidjax.data.desc import parse_desc
from fluidjax.data.device import pad
from fluidjax.data.feed import DataFeed
from fluidjax.data.memory import MultiSlotInMemoryDataFeed
from fluidjax.data.registry import create_feed, feed_types, open_feed, register_feed
from fluidjax.data.stream import MultiSlotDataFeed
from fluidjax.data.writer import write_binary
from fluidjax.formats.data_feed_pb2 import DataFeedDesc

__all__ = [
    "DataFeed",
    "DataFeedDesc",
    "MultiSlotDataFeed",
    "MultiSlotFileInstantDataFeed",
    "MultiSlotInMemoryDataFeed",
    "PaddleBoxDataFeed",
    "create_feed",
    "feed_types",
    "open_feed",
    "pad",
    "parse_desc",
    "register_feed",
    "write_binary",
]
