# mypy: ignore-errors
"""A script that runs a program in real Paddle, 1.x or 2.x, on Python 2.7 or later.

Its one argument is a folder with `request.json`, `program` and `feed.npz`. It adds `answer.json`,
and a .npy file for each fetch.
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


def main(folder):
    os.environ.update(FLAGS_enable_pir_api="0")
    paddle, fluid, load_vars = import_paddle()
    with open(os.path.join(folder, "request.json")) as file:
        request = json.load(file)
    with open(os.path.join(folder, "program"), "rb") as file:
        program = fluid.Program.parse_from_string(file.read())
    place = fluid.CPUPlace()
    executor = fluid.Executor(place)
    names = {native(name) for name in request["params"]}
    params = {v.name: v for v in program.list_vars() if native(v.name) in names}
    if params:
        saved, combined = native(request["folder"]), native(request["combined"])
        load_vars(executor, saved, program, vars=list(params.values()), filename=combined)
    feed, arrays = {}, np.load(os.path.join(folder, "feed.npz"))
    for index, (name, lod) in enumerate(request["feed"]):
        tensor = feed[native(name)] = fluid.core.LoDTensor()
        tensor.set(arrays["arr_%d" % index], place)
        tensor.set_lod(lod)
    fetches = [native(name) for name in request["fetches"]]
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
