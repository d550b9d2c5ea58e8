"""DataFeedDesc: a desc file, and the edits that Fluid offers on it."""

from collections.abc import Iterable

from google.protobuf import text_format

from fluidjax.data.desc import read_desc
from fluidjax.fluid.data_feeder import FeedValueError
from fluidjax.formats.data_feed_pb2 import FeedSlot
from fluidjax.formats.files import PathLike

__all__ = ["DataFeedDesc"]


class DataFeedDesc:
    """The desc in `proto_file`. Nothing here runs its pipe command."""

    def __init__(self, proto_file: PathLike) -> None:
        self.proto_desc = read_desc(proto_file)
        if not self.proto_desc.HasField("pipe_command"):
            self.proto_desc.pipe_command = "cat"

    def set_batch_size(self, batch_size: int) -> None:
        self.proto_desc.batch_size = batch_size

    def set_dense_slots(self, dense_slots_name: Iterable[str]) -> None:
        for slot in self._named(dense_slots_name):
            slot.is_dense = True

    def set_use_slots(self, use_slots_name: Iterable[str]) -> None:
        for slot in self._named(use_slots_name):
            slot.is_used = True

    def desc(self) -> str:
        return text_format.MessageToString(self.proto_desc)

    def _named(self, names: Iterable[str]) -> list[FeedSlot]:
        slots = {slot.name: slot for slot in self.proto_desc.multi_slot_desc.slots}
        try:
            return [slots[name] for name in names]
        except KeyError as name:
            raise FeedValueError(f"the desc has no slot {name}, only {list(slots)}") from None
