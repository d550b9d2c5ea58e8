"""Merging the lines that share an instance id."""

from collections.abc import Iterable

import numpy as np

from fluidjax.data.desc import Slot
from fluidjax.data.instances import INSTANCE_ID, Instances


def merge_by_id(instances: Instances, slots: Iterable[Slot], size: int) -> tuple[Instances, int]:
    """One instance for each id that has `size` lines (any number, if 0), and the lines dropped.

    A sparse slot comes from the one line where it is not empty; if there are several, the group is
    dropped. A dense slot comes from the last line where it is not all zero.
    """
    if not len(instances):
        return instances, 0
    numbers: dict[str, int] = {}
    ids = instances.texts(INSTANCE_ID)
    groups = np.array([numbers.setdefault(name, len(numbers)) for name in ids])
    _, first_lines, sizes = np.unique(groups, return_index=True, return_counts=True)
    kept = (sizes == size) | (size == 0)
    sources = {}
    for slot in slots:
        is_set = ~(np.abs(instances.columns[slot.name].astype(np.float64)) < 1e-6)
        lines = np.flatnonzero(np.logical_or.reduceat(is_set, instances.offsets_of(slot.name)[:-1]))
        if not slot.is_dense:
            kept &= np.bincount(groups[lines], minlength=len(sizes)) <= 1
        sources[slot.name] = first_lines.copy()
        np.maximum.at(sources[slot.name], groups[lines], lines)
    merged = instances.take(first_lines[kept], {name: at[kept] for name, at in sources.items()})
    return merged, int(sizes[~kept].sum())
