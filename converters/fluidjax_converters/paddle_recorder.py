# mypy: ignore-errors
"""A script that runs another, in real Paddle or in fluidjax, and records its first steps.

It needs Python 2.7 or later. Its one argument is a folder with `request.json`. A step is a run of a
program that is fed or reads. For step N it writes `N.program`, `N.json` and `N.npz`, whose arrays
are `feed/NAME`, `state/NAME` and, for the results of the op at a position, `POSITION/NAME`.
"""

import io
import json
import os
import runpy
import sys
import zipfile
import zlib

import numpy as np
from paddle_side import import_paddle, native

_LATER_ARGUMENTS = "feed_var_name", "fetch_var_name", "scope", "return_numpy", "use_program_cache"


class Values(object):
    """An .npz file that is written as the values come, and their LoDs."""

    def __init__(self, path):
        self.archive, self.lods = zipfile.ZipFile(path, "w", allowZip64=True), {}

    def add(self, key, value):
        data = io.BytesIO()
        np.save(data, np.array(value))
        self.archive.writestr(key + ".npy", data.getvalue())
        self.lods[key] = value.lod() if hasattr(value, "lod") else []

    def add_results(self, keys, *tensors):
        for key, tensor in zip(keys, tensors):
            if tensor is not None and tensor._is_initialized():
                self.add(key, tensor)


def names_in(fetch_list):
    if isinstance(fetch_list, (list, tuple)):
        return [name for item in fetch_list for name in names_in(item)]
    return [] if fetch_list is None else [getattr(fetch_list, "name", fetch_list)]


def checksum(tensor):
    return zlib.crc32(np.array(tensor).tobytes())


class Recorder(object):
    def __init__(self, folder, request):
        self.folder, self.request, self.steps, self.checksums = folder, request, 0, {}
        self.paddle, self.fluid = import_paddle(static=False)[:2]
        self.plain_run = self.fluid.Executor.run

    def run(self, executor, program=None, feed=None, fetch_list=None, *args, **options):
        options.update(zip(_LATER_ARGUMENTS, args))
        source = getattr(program, "_program", program) or self.fluid.default_main_program()
        if not feed and not any(op.type == "read" for op in source.global_block().ops):
            return self.plain_run(executor, program, feed, fetch_list, **options)
        feed = feed[0] if isinstance(feed, (list, tuple)) else feed or {}
        prefix = os.path.join(self.folder, str(self.steps))
        scope = options.get("scope") or self.fluid.global_scope()
        values, wanted = Values(prefix + ".npz"), self.request["values"]
        with values.archive:
            state = self.state(source, scope) if wanted else {}
            given = [name for name in state if checksum(state[name]) != self.checksums.get(name)]
            for kind, named in ("state", state), ("feed", feed if wanted else {}):
                for name, value in named.items():
                    values.add(kind + "/" + name, value)
            merged = options.pop("return_merged", True)
            watched = self.watching(source, values) if wanted else source
            results = self.plain_run(executor, watched, feed, fetch_list, **options)
        self.checksums.update((name, checksum(tensor)) for name, tensor in state.items())
        with open(prefix + ".program", "wb") as file:
            file.write(source.desc.serialize_to_string())
        with open(prefix + ".json", "w") as file:
            facts = {"fetches": names_in(fetch_list), "given": given, "lods": values.lods}
            json.dump(dict(facts, version=self.paddle.__version__), file)
        self.steps += 1
        if self.steps == self.request["steps"]:
            os._exit(0)
        return results if merged else [[result] for result in results]

    def run_dataset(self, executor, program=None, dataset=None, scope=None, *args, **options):
        """Paddle's own loop over a dataset is out of reach, in C++."""
        options.update(zip(("thread", "debug", "fetch_list"), args))
        places = self.fluid.cpu_places(1)
        for feed in self.fluid.io.DataLoader.from_dataset(dataset, places, drop_last=False):
            self.run(
                executor, program, feed, options.get("fetch_list"), scope=scope, return_numpy=False
            )

    def is_tensor(self, variable):
        return variable is not None and variable.type == self.fluid.core.VarDesc.VarType.LOD_TENSOR

    def state(self, program, scope):
        names = (v.name for v in program.list_vars() if v.persistable and self.is_tensor(v))
        tensors = {
            name: scope.find_var(name).get_tensor() for name in names if scope.find_var(name)
        }
        return {name: tensor for name, tensor in tensors.items() if tensor._is_initialized()}

    def watching(self, program, values):
        """A copy of `program` in which a `py_func` follows each op, and saves its results."""
        watched, block = program.clone(), program.global_block()
        desc, sparse = watched.desc.block(0), set()
        for position, op in enumerate(block.ops):
            names = [n for n in op.output_arg_names if self.is_tensor(block.vars.get(n))]
            # What is made of sparse rows may be sparse too, whatever it is declared to be.
            if sparse.intersection(op.input_arg_names) and "sum" not in op.type:
                sparse.update(name for name in names if not block.var(name).persistable)
            sparse.update(
                n
                for n in op.output_arg_names
                if n in block.vars and n not in names and "ROWS" in str(block.var(n).type)
            )
            names = sorted(set(names) - sparse)
            # Paddle looks for a loaded model's feed ops in one run at the start.
            if names and op.type != "feed":
                keys = ["%d/%s" % (position, name) for name in names]
                call = desc._insert_op(position + 1 + desc.op_size() - len(block.ops))
                call.set_type("py_func")
                call.set_input("X", names)
                call.set_output("Out", [])
                call._set_attr("forward_callable_id", self.register(values, keys))
                call._set_attr("backward_callable_id", -1)
        copied = self.fluid.Program._construct_from_desc(watched.desc)
        # Paddle 2 feeds a scheduler's rate from attributes of the program.
        vars(copied).update((k, x) for k, x in vars(program).items() if k.startswith("lr_s"))
        return copied

    def register(self, values, keys):
        layers = getattr(self.paddle, "static", self.fluid.layers)
        with self.fluid.program_guard(self.fluid.Program()):
            x = self.fluid.default_main_program().global_block().create_var(name="x")
            layers.py_func(lambda *tensors: values.add_results(keys, *tensors), x, None)
            return (
                self.fluid.default_main_program().global_block().ops[0].attr("forward_callable_id")
            )


def main(folder):
    with open(os.path.join(folder, "request.json")) as file:
        request = json.load(file)
    recorder = Recorder(folder, request)
    executor = recorder.fluid.Executor
    executor.run = lambda *args, **options: recorder.run(*args, **options)
    executor.train_from_dataset = lambda *args, **options: recorder.run_dataset(*args, **options)
    executor.infer_from_dataset = executor.train_from_dataset
    sys.argv = [native(word) for word in request["argv"]]
    if request["is_module"]:
        sys.path.insert(0, os.getcwd())
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    del sys.path[0]
    main(sys.argv[1])
