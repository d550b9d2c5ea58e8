"""The feed that streams text files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from fluidjax.data.background import chain_in_parallel, closing
from fluidjax.data.batching import make_batch, regroup
from fluidjax.data.desc import pipe_command_of, slots_of
from fluidjax.data.feed import DataFeed, Step
from fluidjax.data.instances import Instances
from fluidjax.data.registry import register_feed
from fluidjax.data.sources import read_blocks
from fluidjax.data.text import IdOverflow, TextParser
from fluidjax.errors import FeedError
from fluidjax.formats.data_feed_pb2 import DataFeedDesc
from fluidjax.formats.files import PathLike

# A pipe command is far slower than the parser, so its files need a longer start to overlap.
_BLOCKS_AHEAD, _PIPED_BLOCKS_AHEAD = 4, 48


@register_feed("MultiSlotDataFeed")
class MultiSlotDataFeed(DataFeed):
    """Streams text files in bounded memory. Batches run across files, and zeros are kept.

    Args:
        id_overflow: With "saturate", an id past 2^64-1 warns and reads as 2^64-1, as in Fluid.
        allow_trailing_slots: Whether lines go on with unused slots that the desc leaves out.
    """

    def __init__(
        self,
        desc: DataFeedDesc,
        files: PathLike | Iterable[PathLike],
        *,
        id_overflow: IdOverflow = "raise",
        allow_trailing_slots: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(desc, files, **options)
        slots = slots_of(desc)
        self._slots = {slot.name: slot for slot in slots}
        self._parser = TextParser(
            slots,
            desc.batch_size,
            id_overflow=id_overflow,
            allow_trailing_slots=allow_trailing_slots,
        )

    def _steps(self, file: int, offset: int) -> Iterator[Step]:
        size, depth = self.desc.batch_size, _BLOCKS_AHEAD
        if pipe_command_of(self.desc):
            depth = _PIPED_BLOCKS_AHEAD
        sources = (self._parts(at, offset * (at == file)) for at in range(file, len(self.files)))
        with closing(regroup(chain_in_parallel(sources, self.threads, depth), size)) as runs:
            for index, used, instances, start, stop in runs:
                if stop - start == size or not self.drop_last:
                    source = instances, start, stop
                    yield Step(make_batch(*source, self._slots), index, used, source)

    def _parts(self, file: int, skip: int) -> Iterator[tuple[int, int, Instances]]:
        """Parse a file, leaving out its first `skip` instances."""
        path, before = self.files[file], 0
        blocks = read_blocks(path, pipe_command_of(self.desc))
        with closing(self._parser.parse(blocks, path)) as parts:
            for part in parts:
                if before >= skip:
                    yield file, before, part
                elif before + len(part) > skip:
                    yield file, skip, part.slice(skip - before, len(part))
                before += len(part)
        if before < skip:
            raise FeedError(f"{path} has {before} instances, but the position is after {skip}")
