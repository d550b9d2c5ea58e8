"""A Fluid script for several trainers: `trainer.py FOLDER [EPOCH_TO_DIE_IN]`."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
from paddle import fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.collective import DistributedStrategy, TrainStatus, fleet

folder, fatal_epochs = Path(sys.argv[1]), list(map(int, sys.argv[2:]))
fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
me, executor, report = fleet.worker_index(), fluid.Executor(fluid.CPUPlace()), {}


def build(strategy, start):
    ids, y = fluid.data("ids", [-1, 1], "int64", lod_level=1), fluid.data("y", [-1, 1])
    table = fluid.ParamAttr("table", fluid.initializer.Constant(start))
    embedded = fluid.layers.embedding(ids, [8, 1], is_sparse=True, param_attr=table)
    loss = fluid.layers.mean(fluid.layers.square(fluid.layers.sequence_pool(embedded, "sum") - y))
    fleet.distributed_optimizer(fluid.optimizer.Momentum(0.05, 0.5), strategy).minimize(loss)
    executor.run(fluid.default_startup_program())
    return loss


def batches():
    (file,) = fleet.split_files(sorted(folder.glob("batches-*")))
    for sequences, targets in json.loads(file.read_text()):
        ids = fluid.create_lod_tensor(sequences, [list(map(len, sequences))], fluid.CPUPlace())
        yield {"ids": ids, "y": np.float32(targets)[:, None]}


def table():
    return np.array(fluid.global_scope().find_var("table").get_tensor()).ravel().tolist()


# The trainers start apart, and the first one's values must win.
strategy = DistributedStrategy(reduce_strategy=DistributedStrategy.ReduceStrategy.Reduce)
loss = build(strategy, start=0.5 + me)
status = fleet.load_check_point(executor, folder / "checkpoints", me) or TrainStatus()
report["first epoch"] = status.next()
for epoch in range(status.next(), 2):
    for feed in batches():
        if me == 1 and epoch in fatal_epochs:
            os.kill(os.getpid(), signal.SIGKILL)
        executor.run(fleet.main_program, feed, [loss] if me else [])
    fleet.barrier_worker()
    fleet.save_check_point(executor, folder / "checkpoints", TrainStatus(epoch))
    fleet.barrier_worker()
report["table"] = table()

with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
    strategy = DistributedStrategy(mode="collective", collective_mode="grad_allreduce")
    build(strategy, start=0.5 + me)
    executor.run(fleet.main_program, next(batches()))
    report["transpiled"] = table()

    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([fluid.data("number", [-1, 1], "int64")])
    dataset.set_batch_size(1000)
    dataset.set_filelist(fleet.split_files(sorted(folder.glob("numbers-*"))))
    dataset.load_into_memory()
    dataset.global_shuffle(fleet)
    loader = fluid.io.DataLoader.from_dataset(dataset, fluid.CPUPlace(), drop_last=False)
    report["numbers"] = [n for (feed,) in loader for n in np.ravel(feed["number"]).tolist()]
    report["total"] = dataset.get_memory_data_size(fleet)

(folder / f"report-{me}").write_text(json.dumps(report))
