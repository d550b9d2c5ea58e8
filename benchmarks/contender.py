"""One contender on one saved case. Runs on Python 3.7 and later.

contender.py CONTENDER FOLDER [--places N] [--device D] [--precision P] [--stream S]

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
from streams import STREAMS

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
    import fluidjax
    from fluidjax import fluid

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


def open_vino(options):
    import openvino
    import paddle2onnx

    converted = paddle2onnx.export(*model_files(options.folder), opset_version=13, verbose=False)

    def load(folder, target):
        core = openvino.Core()
        model = core.read_model(converted, b"")
        model.reshape({name: list(value.shape) for name, value in options.example.items()})
        # Left to itself it would compute in bfloat16, where the processor can.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda batch: request.infer(batch)[0], dict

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


def start(options):
    """Load the case: the function that runs a batch, the batches, and the seconds of loading."""
    target, batches = pickle.loads((options.folder / "batches.pickle").read_bytes())
    batches = [{name: as_arrays(value) for name, value in batch.items()} for batch in batches]
    if options.stream in STREAMS:
        batches = STREAMS[options.stream][1](np.random.RandomState(0))
    if options.contender == "handwritten":
        import handwritten

        def load(folder, target):
            return handwritten.runner(folder.name, batches[0]), dict

    elif (options.folder / "program").exists():
        load = executor(options)
    else:
        runners = {"fluidjax": fluidjax_model, "onnxruntime": onnx_runtime, "openvino": open_vino}
        options.example = batches[0]
        load = runners.get(options.contender, paddle_predictor)(options)
    options.library_mb, began = peak_megabytes(), time.perf_counter()
    run, ready = load(options.folder, target)
    seconds = time.perf_counter() - began
    return run, [ready(batch) for batch in batches], seconds


def sampled(answers):
    """Evenly spaced values of each."""
    flat = [np.ravel(answer) for answer in answers]
    return np.concatenate([x[:: x.size // 1024 + 1] for x in flat]).tolist()


def run_stream(options):
    run, batches, loading = start(options)
    answers, seconds = [], []
    for batch in batches[: 1 if options.stream == "first" else None]:
        began = time.perf_counter()
        answer = run(batch)
        seconds.append(time.perf_counter() - began)
        answers += [answer] * (len(answers) < 24)
    last = 1000 * statistics.mean(seconds[-max(len(seconds) // 3, 1) :])
    return {"seconds": loading + sum(seconds), "last_ms": last, "answers": sampled(answers)}


def warm_up(options):
    """A function that times the case for so many seconds, and what the first runs showed."""
    run, batches, _ = start(options)
    answers = [run(batch) for batch in batches]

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

    return milliseconds, {"library_mb": options.library_mb, "answers": sampled(answers[:3])}


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--places", type=int, default=1)
    parser.add_argument("--device")
    parser.add_argument("--precision")
    parser.add_argument("--stream", help="run this one, or the 'first' batch, once")
    return parser.parse_args(arguments)


def main():
    options = parse_options()
    if options.stream:
        return print(json.dumps(run_stream(options)))
    milliseconds, first = warm_up(options)
    print(json.dumps(first), flush=True)
    for seconds in sys.stdin:
        turn = {"ms": milliseconds(float(seconds)), "peak_mb": peak_megabytes()}
        print(json.dumps(turn), flush=True)


if __name__ == "__main__":
    main()
