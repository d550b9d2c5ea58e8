"""Train the differential cases for a few steps, alike under fluidjax and under Fluid 1.8.5.

    python -m tests.fluid.losses write FOLDER                  # with fluidjax
    FLUID_1_8_5/bin/python -m tests.fluid.losses record FOLDER

The second has Fluid train our programs and its own, requires the same losses of both, and keeps
them in `FIXTURE`.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np

from tests.fluid.differential import cases_of, load

FIXTURE = Path(__file__).parents[1] / "fixtures" / "train" / "losses-1.8.5.json"
CASES = {**cases_of(load("backward")), **cases_of(load("optimizers"))}
del CASES["evaluators"]
STEPS, LENGTHS = 4, [2, 3, 1]


def build(fluid, name):
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        return main, startup, CASES[name](fluid).name


def _values(name, shape, step=0, integers=False):
    random = np.random.RandomState(zlib.crc32(f"{name} {step}".encode()))
    if integers:
        return random.randint(0, 3, shape).astype("int64")
    return random.uniform(-0.8, 0.8, shape).astype("float32")


def _feed(fluid, variable, step):
    rows = sum(LENGTHS) if variable.lod_level else len(LENGTHS)
    integers = variable.dtype == fluid.core.VarDesc.VarType.INT64
    values = _values(variable.name, (rows, *variable.shape[1:]), step, integers)
    lengths = [LENGTHS] if variable.lod_level else []
    tensor = fluid.LoDTensor()
    tensor.set(values, fluid.CPUPlace())
    tensor.set_recursive_sequence_lengths(lengths)
    return tensor


def train(fluid, main, startup, loss):
    """The losses, from weights and batches that depend on nothing but their names."""
    executor, scope = fluid.Executor(fluid.CPUPlace()), fluid.Scope()
    executor.run(startup, scope=scope)
    for op in startup.global_block().ops:
        if op.type.endswith("_random"):
            (name,) = op.output_arg_names
            for each in filter(None, map(scope.find_var, (name, f"{name}@SLOW"))):
                each.get_tensor().set(_values(name, op.attr("shape")), fluid.CPUPlace())
    inputs = [x for x in main.global_block().vars.values() if x.desc.need_check_feed()]
    feeds = [{x.name: _feed(fluid, x, step) for x in inputs} for step in range(STEPS)]
    return [executor.run(main, feed, [loss], scope=scope)[0].item() for feed in feeds]


def write(folder):
    from fluidjax import fluid

    folder.mkdir(exist_ok=True)
    for name in CASES:
        for part, program in zip(("main", "startup"), build(fluid, name)):
            (folder / f"{name}.{part}").write_bytes(program.serialize_to_string())


def record(folder):
    from paddle import fluid

    lines = []
    for name in CASES:
        *theirs, loss = build(fluid, name)
        files = (folder / f"{name}.{part}" for part in ("main", "startup"))
        ours = [fluid.Program.parse_from_string(file.read_bytes()) for file in files]
        losses = train(fluid, *ours, loss)
        np.testing.assert_allclose(losses, train(fluid, *theirs, loss), rtol=1e-6, err_msg=name)
        lines.append(f' "{name}": {json.dumps(losses)}')
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    {"write": write, "record": record}[sys.argv[1]](Path(sys.argv[2]))
