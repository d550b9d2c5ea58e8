"""One contender on one saved case. Runs on Python 3.7 and later.

contender.py CONTENDER FOLDER [--places N] [--device D] [--precision P]

It prints a line of JSON once it is warm, and another for each number of seconds that it is sent.
"""

import argparse
import json
import os
import pickle
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np

THREADS = len(os.sched_getaffinity(0))


def model_files(folder):
    """The program, and the combined parameters if there are any."""
    files = sorted((folder / "model").iterdir())
    program = next(f for f in files if f.name.endswith(("model", "model__")))
    params = [f for f in files if f.name.endswith(("params", "params__"))]
    return str(program), str(params[0]) if params else None


def offsets(lengths):
    return [[0, *np.cumsum(lengths).tolist()]]


def as_tensors(fluid, batch):
    def convert(value):
        if not isinstance(value, tuple):
            return value
        tensor = fluid.LoDTensor()
        tensor.set(value[0], fluid.CPUPlace())
        tensor.set_lod(offsets(value[1]))
        return tensor

    return {name: convert(value) for name, value in batch.items()}


# Each runner imports its library, and returns a function that loads the case. That returns the
# function to time, and one that readies a batch for it.


def fluidjax_model(options):
    import jax

    import fluidjax
    from fluidjax import fluid

    jax.block_until_ready(jax.jit(lambda x: x + 1)(0))

    def load(folder, target):
        model = fluidjax.load(folder / "model", device=options.device, precision=options.precision)
        return lambda batch: model.run(batch)[0], lambda batch: as_tensors(fluid, batch)

    return load


def paddle_predictor(options):
    import paddle

    old = paddle.__version__.startswith("1.")
    if old:
        from paddle.fluid.core import AnalysisConfig as Config
        from paddle.fluid.core import create_paddle_predictor as create_predictor
    else:
        from paddle.inference import Config, create_predictor

    def load(folder, target):
        program, params = model_files(folder)
        config = Config(program, params) if params else Config(str(folder / "model"))
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(THREADS)
        if old:
            config.switch_use_feed_fetch_ops(False)
        if options.contender.endswith("onednn"):
            config.enable_mkldnn()
        predictor = create_predictor(config)
        inputs = predictor.get_input_tensor if old else predictor.get_input_handle
        outputs = predictor.get_output_tensor if old else predictor.get_output_handle
        output = outputs(predictor.get_output_names()[0])

        def run(batch):
            for name, value in batch.items():
                inputs(name).copy_from_cpu(value[0] if isinstance(value, tuple) else value)
                if isinstance(value, tuple):
                    inputs(name).set_lod(offsets(value[1]))
            predictor.zero_copy_run() if old else predictor.run()
            return output.copy_to_cpu()

        return run, dict

    return load


def onnx_runtime(options):
    import onnxruntime
    import paddle2onnx

    converted = paddle2onnx.export(*model_files(options.folder), opset_version=13, verbose=False)

    def load(folder, target):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(converted, settings)
        return lambda batch: session.run(None, batch)[0], dict

    return load


def executor(options):
    if options.contender == "fluidjax":
        from fluidjax import fluid

        runner = fluid.Executor(options.device, precision=options.precision)
    else:
        import paddle.fluid as fluid

        fluid.core.set_num_threads(max(THREADS // options.places, 1))
        runner = fluid.Executor(fluid.CPUPlace())

    def load(folder, target):
        program = fluid.Program.parse_from_string((folder / "program").read_bytes())
        fluid.io.load_persistables(runner, str(folder / "model"), program)
        if options.places > 1:
            places = fluid.cpu_places(options.places)
            program = fluid.CompiledProgram(program).with_data_parallel(target, places=places)

        def run(batch):
            return runner.run(program, batch, [target], use_program_cache=True)[0]

        return run, lambda batch: as_tensors(fluid, batch)

    return load


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def as_arrays(value):
    if isinstance(value, tuple):
        return tuple(map(as_arrays, value))
    return np.array(*value) if isinstance(value, list) else value


def warm_up(options):
    """A function that times the case for so many seconds, and what the first runs showed."""
    target, batches = pickle.loads((options.folder / "batches.pickle").read_bytes())
    batches = [{name: as_arrays(value) for name, value in batch.items()} for batch in batches]
    if options.contender == "handwritten":
        import handwritten

        def load(folder, target):
            return handwritten.runner(folder.name, batches[0]), dict

    elif (options.folder / "program").exists():
        load = executor(options)
    else:
        runners = {"fluidjax": fluidjax_model, "onnxruntime": onnx_runtime}
        load = runners.get(options.contender, paddle_predictor)(options)
    library, start = peak_megabytes(), time.perf_counter()
    run, ready = load(options.folder, target)
    batches = [ready(batch) for batch in batches]
    answers = [run(batches[0])]
    first = time.perf_counter() - start
    answers += [run(batch) for batch in batches[1:]]

    def milliseconds(seconds):
        # A pass is every batch once, so that all contenders do the same work.
        run(batches[0])
        passes, deadline = [], time.perf_counter() + seconds
        while not passes or time.perf_counter() < deadline:
            start = time.perf_counter()
            for batch in batches:
                run(batch)
            passes.append((time.perf_counter() - start) / len(batches))
        return 1000 * statistics.median(passes)

    return milliseconds, {
        "first_answer_s": first,
        "library_mb": library,
        "answers": np.concatenate([np.ravel(a) for a in answers[:3]])[:4096].tolist(),
    }


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--places", type=int, default=1)
    parser.add_argument("--device")
    parser.add_argument("--precision")
    return parser.parse_args(arguments)


def main():
    milliseconds, first = warm_up(parse_options())
    print(json.dumps(first), flush=True)
    for seconds in sys.stdin:
        turn = {"ms": milliseconds(float(seconds)), "peak_mb": peak_megabytes()}
        print(json.dumps(turn), flush=True)


if __name__ == "__main__":
    main()
