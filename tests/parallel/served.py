"""A parameter-server script: `served.py FOLDER`. Trainer 1 dies during the second save."""

import os
import signal
import sys
import time
from pathlib import Path

from paddle import fluid
from paddle.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

from fluidjax.parallel.tables import SplitTable
from fluidjax.values import pieces

folder, pieces.PIECE_BYTES = Path(sys.argv[1]), 16
fleet.init(PaddleCloudRoleMaker())
ids, y = fluid.data("ids", [-1, 1], "int64", lod_level=1), fluid.data("y", [-1, 1])
table = fluid.ParamAttr("table", fluid.initializer.Constant(0.5))
embedded = fluid.layers.embedding(ids, [8, 1], is_sparse=True, param_attr=table)
loss = fluid.layers.mean(fluid.layers.square(fluid.layers.sequence_pool(embedded, "sum") - y))
fleet.distributed_optimizer(fluid.optimizer.Momentum(0.05, 0.5)).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()

executor = fluid.Executor(fluid.CPUPlace())
executor.run(fleet.startup_program)
dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
dataset.set_use_var([ids, y])
dataset.set_batch_size(2)
dataset.set_filelist(fleet.split_files(sorted(map(str, folder.glob("lines-*")))))
program = fluid.CompiledProgram(fleet.main_program).with_data_parallel(loss.name)
executor.train_from_dataset(program, dataset)
fleet.save_persistables(executor, folder / "saved")

# The first is slow, for as long as it takes the other to say so.
while fleet.is_first_worker() and "for trainer 0" not in (folder / "workerlog.1").read_text():
    time.sleep(0.1)
executor.train_from_dataset(program, dataset)

own_rows = SplitTable._own_rows
if not fleet.is_first_worker():
    SplitTable._own_rows = lambda self, start, count: (
        os.kill(os.getpid(), signal.SIGKILL) if start else own_rows(self, start, count)
    )
fleet.save_persistables(executor, folder / "saved")
fleet.stop_worker()
