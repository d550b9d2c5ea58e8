"""Shuffling instances among the processes of a job."""

import os
import zlib

import numpy as np

from fluidjax.data.instances import INSTANCE_ID, Instances
from fluidjax.errors import FeedError
from fluidjax.parallel import processes


def exchange(instances: Instances, random: np.random.Generator, *, by_id: bool) -> Instances:
    """Send each instance to some process, and return those that come here.

    The processes end up with nearly as many each. With `by_id`, those of one id end up together.
    """
    job = processes.job()
    everyone = processes.barrier("global_shuffle", [len(instances), list(instances.columns)])
    sizes, columns = zip(*everyone, strict=True)
    if any(theirs != columns[0] for theirs in columns):
        raise FeedError(f"the trainers have loaded different slots: {list(columns)}")
    if not by_id:
        owners = random.permutation(len(instances)) + sum(sizes[: job.index])
    elif INSTANCE_ID in instances.columns:
        ids = instances.texts(INSTANCE_ID)
        owners = np.array([zlib.crc32(os.fsencode(id)) for id in ids], np.int64)
    else:
        raise FeedError("merging by id needs the ids: call set_merge_by_lineid before loading")
    for owner in range(job.size):
        theirs = instances.take(np.flatnonzero(owners % job.size == owner))
        parts = processes.gather_bytes(theirs.to_bytes())
        if owner == job.index:
            received = parts
    return Instances.concatenate([Instances.from_bytes(part) for part in received])
