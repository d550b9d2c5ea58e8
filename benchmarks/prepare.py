"""Save one network with its batches, under Fluid 1.8.5: prepare.py NAME FOLDER."""

import pickle
import sys
from pathlib import Path

import networks
import numpy as np
import paddle.fluid as fluid

DENSE_BATCHES, RAGGED_BATCHES = 3, 10


def main(name, folder):
    main_program, startup = fluid.default_main_program(), fluid.default_startup_program()
    startup.random_seed = 1
    target, draw = {**networks.INFERENCE, **networks.PROGRAMS}[name]()
    rng = np.random.RandomState(0)
    ragged = any(variable.lod_level for variable in main_program.list_vars() if variable.is_data)
    count = 1 if name in networks.INFERENCE else RAGGED_BATCHES if ragged else DENSE_BATCHES
    batches = [draw(rng) for _ in range(count)]
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup)
    folder.mkdir(parents=True, exist_ok=True)
    model = str(folder / "model")
    if name in networks.INFERENCE:
        # Batch norm needs real statistics, or activations grow or vanish through the layers.
        for op in main_program.global_block().ops:
            if op.type == "batch_norm":
                op._set_attr("momentum", 0.0)
        executor.run(main_program, batches[0], [target])
        fluid.io.save_inference_model(
            model, list(batches[0]), [target], executor, None, "__model__", "__params__"
        )
    else:
        fluid.io.save_persistables(executor, model)
        (folder / "program").write_bytes(main_program.desc.serialize_to_string())
    (folder / "batches.pickle").write_bytes(pickle.dumps((target.name, batches), protocol=2))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
