"""Fluid's datasets: settings gathered call by call, from which a data feed is made."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf import text_format

from fluidjax import data
from fluidjax.data.desc import pipe_command_of
from fluidjax.data.registry import feed_type
from fluidjax.errors import UnsupportedError
from fluidjax.fluid.data_feeder import FeedValueError
from fluidjax.formats.files import PathLike
from fluidjax.ir import Variable
from fluidjax.parallel import processes
from fluidjax.parallel.shuffle import exchange

__all__ = ["DatasetFactory", "InMemoryDataset", "QueueDataset"]

_SLOT_TYPES: dict[Any, str] = {np.dtype(np.float32): "float", np.dtype(np.int64): "uint64"}


class NotInMemoryError(UnsupportedError, NotImplementedError):
    """A streaming dataset was asked for what needs all its instances at once."""


class DatasetBase:
    """What all datasets share. Threads read and parse; the batches do not depend on how many."""

    _feed_name = "MultiSlotDataFeed"

    def __init__(self) -> None:
        self.proto_desc = data.DataFeedDesc(name=self._feed_name, pipe_command="cat")
        self.thread_num = 1
        self.filelist: list[PathLike] = []
        self._allowed_command, self._allows_trailing_slots = "cat", False

    def set_pipe_command(self, pipe_command: str) -> None:
        self.proto_desc.pipe_command = self._allowed_command = pipe_command

    def set_feed_type(self, data_feed_type: str) -> None:
        feed_type(data_feed_type)
        self.proto_desc.name = data_feed_type

    def set_rank_offset(self, rank_offset: str) -> None:
        self.proto_desc.rank_offset = rank_offset

    def set_batch_size(self, batch_size: int) -> None:
        self.proto_desc.batch_size = batch_size

    def set_pv_batch_size(self, pv_batch_size: int) -> None:
        self.proto_desc.pv_batch_size = pv_batch_size

    def set_thread(self, thread_num: int) -> None:
        self.thread_num = thread_num

    def set_filelist(self, filelist: Iterable[PathLike]) -> None:
        self.filelist = [filelist] if isinstance(filelist, str | os.PathLike) else list(filelist)

    def set_use_var(self, var_list: Iterable[Variable]) -> None:
        """Add a slot for each variable, in the order of a line. One without LoD is dense."""
        for variable in var_list:
            if (type := _SLOT_TYPES.get(variable.numpy_dtype)) is None:
                raise FeedValueError(
                    f"a slot is float32 or int64, but {variable.name!r} is {variable.numpy_dtype}"
                )
            slot = self.proto_desc.multi_slot_desc.slots.add(name=variable.name, type=type)
            slot.is_used = True
            if not variable.lod_level:
                slot.is_dense = True
                slot.shape.extend(variable.shape)

    def set_allow_trailing_slots(self, allow: bool = True) -> None:
        """Say that lines go on with slots that `set_use_var` leaves out. Fluid lacks this call."""
        self._allows_trailing_slots = allow

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        """Has no effect: it concerns only `hdfs:` and `afs:` paths, which are refused."""

    def set_download_cmd(self, download_cmd: str) -> None:
        """Has no effect, like `set_hdfs_config`."""

    def set_fea_eval(self, record_candidate_size: int, fea_eval: bool = True) -> None:
        """Allow `slots_shuffle`. Every instance is a candidate, whatever the size given."""
        self.fea_eval = fea_eval

    def slots_shuffle(self, slots: Iterable[str]) -> None:
        raise self._cannot_shuffle()

    def local_shuffle(self) -> None:
        raise self._cannot_shuffle()

    def global_shuffle(self, fleet: Any = None) -> None:
        raise self._cannot_shuffle()

    def desc(self) -> str:
        return text_format.MessageToString(self.proto_desc)

    def _cannot_shuffle(self) -> NotInMemoryError:
        return NotInMemoryError(f"a {type(self).__name__} cannot shuffle; use an InMemoryDataset")

    def _create_feed(self, threads: int, **options: Any) -> data.DataFeed:
        desc = self.proto_desc
        if (command := pipe_command_of(desc)) and command != self._allowed_command:
            raise UnsupportedError(
                f"the desc asks to run the shell command {command!r}; if you trust it, "
                "pass it to set_pipe_command"
            )
        if self._allows_trailing_slots:
            options["allow_trailing_slots"] = True
        # One of several trainers may be left without a file.
        if not self.filelist and processes.job().size == 1:
            raise FeedValueError("the dataset has no files: give set_filelist at least one")
        return data.create_feed(desc, self.filelist, threads=max(threads, 1), **options)

    def _feed_for_pass(self, threads: int = 0, drop_last: bool = False) -> data.DataFeed:
        return self._create_feed(threads if threads > 0 else self.thread_num, drop_last=drop_last)


class QueueDataset(DatasetBase):
    """Streams text files."""


class FileInstantDataset(DatasetBase):
    """Streams binary files, as `fluidjax.data.write_binary` makes them."""

    _feed_name = "MultiSlotFileInstantDataFeed"


class InMemoryDataset(DatasetBase):
    """Holds the instances of text files, to shuffle, merge and group them."""

    _feed_name = "MultiSlotInMemoryDataFeed"

    def __init__(self) -> None:
        super().__init__()
        self.parse_ins_id = self.parse_content = self.parse_logkey = False
        self.merge_by_lineid = self.enable_pv_merge = self.fea_eval = False
        self.merge_by_sid = True
        self._merge_size, self._phase = 2, 1
        # Outlives the data, so that loading and shuffling again gives another order.
        self._random = np.random.default_rng(0)
        self._feed: data.MultiSlotInMemoryDataFeed | None = None

    def set_parse_ins_id(self, parse_ins_id: bool) -> None:
        self.parse_ins_id = parse_ins_id

    def set_parse_content(self, parse_content: bool) -> None:
        self.parse_content = parse_content

    def set_parse_logkey(self, parse_logkey: bool) -> None:
        self.parse_logkey = parse_logkey

    def set_merge_by_sid(self, merge_by_sid: bool) -> None:
        self.merge_by_sid = merge_by_sid

    def set_enable_pv_merge(self, enable_pv_merge: bool) -> None:
        self.enable_pv_merge = enable_pv_merge

    def set_current_phase(self, current_phase: int) -> None:
        """1 is the join phase, and 0 the update phase."""
        self._phase = current_phase

    def set_merge_by_lineid(self, merge_size: int = 2) -> None:
        """Parse instance ids, and have `global_shuffle` merge the lines that share one."""
        self.merge_by_lineid = self.parse_ins_id = True
        self._merge_size = merge_size

    def set_queue_num(self, queue_num: int) -> None:
        """Has no effect: one loop takes all the batches."""

    def set_fleet_send_batch_size(self, fleet_send_batch_size: int = 1024) -> None:
        """Has no effect: it paced Baidu's parameter server."""

    def set_fleet_send_sleep_seconds(self, fleet_send_sleep_seconds: int = 0) -> None:
        """Has no effect: it paced Baidu's parameter server."""

    def load_into_memory(self) -> None:
        """Replace what is in memory with the present file list."""
        self.preload_into_memory()
        self.wait_preload_done()

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        self.release_memory()
        if not issubclass(feed_type(self.proto_desc.name), data.MultiSlotInMemoryDataFeed):
            raise FeedValueError(f"{self.proto_desc.name} does not keep instances in memory")
        self._feed = self._create_memory_feed(thread_num or self.thread_num)
        self._feed.preload()

    def wait_preload_done(self) -> None:
        try:
            self._in_memory().load()
        except BaseException:
            self.release_memory()
            raise

    def release_memory(self) -> None:
        if self._feed is not None:
            self._feed.release()
        self._feed = None

    def local_shuffle(self) -> None:
        self._in_memory().shuffle()

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """Shuffle, among all the trainers of `fleet`, after merging by line id if that is set."""
        feed = self._in_memory()
        if fleet is not None and fleet.worker_num() > 1:
            feed.instances = exchange(feed.instances, self._random, by_id=self.merge_by_lineid)
        if self.merge_by_lineid and (dropped := feed.merge_by_id(self._merge_size)):
            warnings.warn(f"merging by line id dropped {dropped} lines", stacklevel=2)
        feed.shuffle()

    def slots_shuffle(self, slots: Iterable[str]) -> None:
        if not self.fea_eval:
            raise FeedValueError("slots_shuffle is off: call set_fea_eval first")
        self._in_memory().shuffle_slots(slots)

    def preprocess_instance(self) -> None:
        """Group the instances into page views, if that is enabled, and shuffle."""
        feed = self._in_memory()
        if not self.enable_pv_merge:
            feed.shuffle()
        elif isinstance(feed, data.PaddleBoxDataFeed):
            feed.group_page_views(by_search_id=self.merge_by_sid)
        else:
            raise FeedValueError(
                "page views need set_feed_type('PaddleBoxDataFeed') before loading"
            )

    def postprocess_instance(self) -> None:
        """Return to single instances, and shuffle."""
        feed = self._in_memory()
        if isinstance(feed, data.PaddleBoxDataFeed):
            feed.ungroup_page_views()
        else:
            feed.shuffle()

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """The number of instances here or, given `fleet`, in all the trainers."""
        size = 0 if self._feed is None else len(self._feed.instances)
        return size if fleet is None else sum(processes.barrier("counting instances", size))

    def get_shuffle_data_size(self, fleet: Any = None) -> int:
        return self.get_memory_data_size(fleet)

    def get_pv_data_size(self) -> int:
        return self._feed.num_page_views if isinstance(self._feed, data.PaddleBoxDataFeed) else 0

    def _create_memory_feed(self, threads: int) -> data.MultiSlotInMemoryDataFeed:
        feed = self._create_feed(
            threads,
            parse_ins_id=self.parse_ins_id,
            parse_content=self.parse_content,
            parse_logkey=self.parse_logkey,
            seed=self._random,
        )
        assert isinstance(feed, data.MultiSlotInMemoryDataFeed)
        return feed

    def _in_memory(self) -> data.MultiSlotInMemoryDataFeed:
        if self._feed is None:
            raise FeedValueError("the dataset is not in memory: call load_into_memory first")
        return self._feed

    def _feed_for_pass(self, threads: int = 0, drop_last: bool = False) -> data.DataFeed:
        if not issubclass(feed_type(self.proto_desc.name), data.MultiSlotInMemoryDataFeed):
            return super()._feed_for_pass(threads, drop_last)
        feed, desc = self._in_memory(), self.proto_desc
        feed.drop_last, feed.desc.rank_offset = drop_last, desc.rank_offset
        feed.desc.batch_size, feed.desc.pv_batch_size = desc.batch_size, desc.pv_batch_size
        if isinstance(feed, data.PaddleBoxDataFeed):
            feed.phase = "join" if self._phase == 1 else "update"
        return feed


class BoxPSDataset(InMemoryDataset):
    """An in-memory dataset with page views. Tables live in the scope, so a pass needs no set-up."""

    _feed_name = "PaddleBoxDataFeed"

    def set_date(self, date: str) -> None:
        """Has no effect: it named the day to the BoxPS parameter server."""

    def begin_pass(self) -> None:
        """Has no effect: it moved embeddings from that server to the GPUs."""

    def end_pass(self, need_save_delta: bool = False) -> None:
        """Has no effect: it moved them back."""


class DatasetFactory:
    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Any:
        classes = QueueDataset, InMemoryDataset, FileInstantDataset, BoxPSDataset
        named = {dataset.__name__: dataset for dataset in classes}
        if datafeed_class not in named:
            raise FeedValueError(f"there is no dataset {datafeed_class!r}, only {list(named)}")
        return named[datafeed_class]()
