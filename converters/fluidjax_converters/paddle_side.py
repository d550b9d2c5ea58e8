# mypy: ignore-errors
"""A script that runs a program in real Paddle, from 1.x on, on Python 2.7 or later.

Its one argument is a folder with `request.json`, `program` and `feed.npz`. It adds `answer.json`,
and a .npy file for each fetch. A program of Paddle 3 is `program.json` and `program.pdiparams`.
"""

import importlib
import json
import os
import sys

import numpy as np


def import_paddle(static=True):
    paddle = importlib.import_module("paddle")
    if not hasattr(paddle, "enable_static"):
        fluid = importlib.import_module("paddle.fluid")
        return paddle, fluid, fluid.io.load_vars
    if static:
        paddle.enable_static()
    fluid = importlib.import_module("paddle.base" if hasattr(paddle, "base") else "paddle.fluid")
    return paddle, fluid, getattr(paddle.static, "load_vars", None) or fluid.io.load_vars


def native(text):
    return text if text is None or isinstance(text, str) else text.encode("utf-8")


def load_program(folder, request, fluid, load_vars, executor):
    with open(os.path.join(folder, "program"), "rb") as file:
        program = fluid.Program.parse_from_string(file.read())
    names = {native(name) for name in request["params"]}
    params = {v.name: v for v in program.list_vars() if native(v.name) in names}
    if params:
        saved, combined = native(request["folder"]), native(request["combined"])
        load_vars(executor, saved, program, vars=list(params.values()), filename=combined)
    return program, [native(name) for name in request["fetches"]]


def main(folder):
    with open(os.path.join(folder, "request.json")) as file:
        request = json.load(file)
    is_pir = "columns" in request
    os.environ.update(FLAGS_enable_pir_api=str(int(is_pir)))
    paddle, fluid, load_vars = import_paddle()
    place = fluid.CPUPlace()
    executor = fluid.Executor(place)
    if not is_pir:
        program, fetches = load_program(folder, request, fluid, load_vars, executor)
    elif getattr(paddle, "__version__", "").startswith(("1.", "2.")):
        sys.exit("This model needs Paddle 3, not " + paddle.__version__)
    else:
        program, _, outputs = paddle.static.load_inference_model(folder + "/program", executor)
        fetches = [outputs[column] for column in request["columns"]]
    feed, arrays = {}, np.load(os.path.join(folder, "feed.npz"))
    for index, (name, lod) in enumerate(request["feed"]):
        tensor = feed[native(name)] = (fluid.core.DenseTensor if is_pir else fluid.core.LoDTensor)()
        tensor.set(arrays["arr_%d" % index], place)
        tensor.set_lod(lod)
    tensors = executor.run(program, feed=feed, fetch_list=fetches, return_numpy=False)
    lods = []
    for index, tensor in enumerate(tensors):
        filled = getattr(tensor, "_is_initialized", lambda: True)()
        lods.append(tensor.lod() if filled else None)
        if filled:
            np.save(os.path.join(folder, "%d.npy" % index), np.array(tensor))
    with open(os.path.join(folder, "answer.json"), "w") as file:
        json.dump({"version": getattr(paddle, "__version__", "unknown"), "lods": lods}, file)


if __name__ == "__main__":
    del sys.path[0]
    main(sys.argv[1])
