"""The PaddleBox feed: instances grouped into the page views that showed them together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fluidjax.data.feed import Step
from fluidjax.data.instances import LOGKEY, Indices, Instances, spans
from fluidjax.data.memory import MultiSlotInMemoryDataFeed
from fluidjax.data.registry import register_feed
from fluidjax.errors import FeedError, FormatError

_RANKED_CMATCHES, _MAX_RANK = (222, 223), 3


@register_feed("PaddleBoxDataFeed")
class PaddleBoxDataFeed(MultiSlotInMemoryDataFeed):
    """An in-memory feed that can batch by page view.

    Attributes:
        phase: In "join", once page views are grouped, a batch is `pv_batch_size` of them, with the
            ranks that `rank_attention` reads. In "update", batches are ordinary.
    """

    phase: Literal["join", "update"] = "join"
    _view_sizes: Indices | None

    @property
    def num_page_views(self) -> int:
        return 0 if self._view_sizes is None else len(self._view_sizes)

    def group_page_views(self, *, by_search_id: bool = True, seed: int | None = None) -> None:
        """Group the instances by search id, or else one to a page view, and shuffle the groups."""
        if LOGKEY not in self.instances.columns:
            raise FeedError("page views need logkeys: set parse_logkey before loading")
        if by_search_id:
            search_ids = self.instances.columns[LOGKEY][2::3]
            order = np.argsort(search_ids, kind="stable")
            sizes = np.unique(search_ids, return_counts=True)[1]
        else:
            order, sizes = np.arange(len(self.instances)), np.ones(len(self.instances), np.int64)
        self._shuffle_views(order, sizes, seed)

    def ungroup_page_views(self, seed: int | None = None) -> None:
        """Return to single instances, and shuffle them."""
        super().shuffle(seed)

    def shuffle(self, seed: int | None = None) -> None:
        """Permute the page views if they are grouped, and otherwise the instances."""
        if self._view_sizes is None:
            super().shuffle(seed)
        else:
            self._shuffle_views(np.arange(len(self.instances)), self._view_sizes, seed)

    def _shuffle_views(self, order: Indices, sizes: Indices, seed: int | None) -> None:
        views = self._generator(seed).permutation(len(sizes))
        self._reorder(order[spans((np.cumsum(sizes) - sizes)[views], sizes[views])])
        self._view_sizes = sizes[views]

    def _replace(self, instances: Instances | None, history: int = 0) -> None:
        super()._replace(instances, history)
        self._view_sizes = None

    def _fingerprint(self) -> int:
        joins = self.phase == "join" and self._view_sizes is not None
        return super()._fingerprint() ^ (abs(self.desc.pv_batch_size) if joins else 0)

    def _steps(self, file: int, offset: int) -> Iterator[Step]:
        if self.phase not in ("join", "update"):
            raise FeedError(f"the phase must be 'join' or 'update', not {self.phase!r}")
        if self.phase == "update" or self._view_sizes is None:
            return super()._steps(file, offset)
        sizes, per_batch = self._view_sizes, self.desc.pv_batch_size
        if per_batch < 1:
            raise FormatError(f"the desc's pv_batch_size must be at least 1, not {per_batch}")
        edges = np.cumsum(np.append(0, sizes))[::per_batch].tolist()
        if len(sizes) % per_batch and not self.drop_last:
            edges.append(len(self.instances))
        steps = self._cut(self.instances, [edge for edge in edges if edge >= offset])
        views = np.repeat(np.arange(len(sizes)), sizes)
        return _with_ranks(steps, self.desc.rank_offset or "rank_offset", views)


def _with_ranks(steps: Iterator[Step], name: str, views: Indices) -> Iterator[Step]:
    for step in steps:
        assert step.source
        instances, start, stop = step.source
        logkeys = instances.columns[LOGKEY].reshape(-1, 3)[start:stop].astype(np.int64)
        step.batch[name] = _rank_offset(
            logkeys[:, 0], logkeys[:, 1], views[start:stop] - views[start]
        )
        yield step


def _rank_offset(cmatches: Indices, ranks: Indices, views: Indices) -> NDArray[np.int32]:
    """A ranked instance's rank, then (rank, row) of each ranked one in its page view; else -1."""
    ranked = np.flatnonzero(
        np.isin(cmatches, _RANKED_CMATCHES) & (ranks >= 1) & (ranks <= _MAX_RANK)
    )
    rows = np.full((views[-1] + 1, _MAX_RANK), -1)
    np.maximum.at(rows, (views[ranked], ranks[ranked] - 1), ranked)
    peers = rows[views[ranked]]
    table = np.full((len(views), 1 + 2 * _MAX_RANK), -1, np.int32)
    table[ranked, 0] = ranks[ranked]
    table[ranked, 1::2] = np.where(peers < 0, -1, np.arange(1, _MAX_RANK + 1))
    table[ranked, 2::2] = peers
    return table
