"""Check fluidjax against Paddle on every model of `paddle.vision.models`.

    python tools/check_vision_models.py PYTHON_WITH_PADDLE_2_OR_3 [--passes] [NAME ...]

Paddle exports each model with random weights and runs it; this process then loads and runs it too.
With `--passes` it also runs what the predictor saves after its passes, with oneDNN.
The deepest random networks magnify rounding past the tolerance. There Paddle also runs in float64,
and fluidjax must be about as close to that as Paddle's own float32 is.
"""

import inspect
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOLERANCE = 1e-3
SIZES = {"LeNet": (1, 28, 28), "inception_v3": (3, 107, 107), "googlenet": (3, 224, 224)}


def listed(outputs):
    return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def optimize(paddle, folder):
    kinds = "pdmodel" if paddle.__version__ < "3" else "json", "pdiparams"
    config = paddle.inference.Config(*(str(folder / "model" / f"inference.{k}") for k in kinds))
    config.enable_mkldnn()
    config.disable_glog_info()
    (folder / "optimized").mkdir(exist_ok=True)
    if paddle.__version__ < "2.6":
        paddle.fluid.core.create_paddle_predictor(config).SaveOptimModel(str(folder / "optimized"))
    else:
        config.enable_save_optim_model(True)
        config.set_optim_cache_dir(str(folder / "optimized"))
        paddle.inference.create_predictor(config)


def export(folder, names, passes):
    """Under Paddle: save one model at a time, and wait until the other process is done with it."""
    import paddle

    models = paddle.vision.models
    every = ["LeNet", *(n for n in models.__all__ if inspect.isfunction(getattr(models, n)))]
    for name in names or every:
        paddle.seed(0)
        model = getattr(models, name)()
        shape = SIZES.get(name, (3, 224, 224) if name == "alexnet" else (3, 64, 64))
        x = np.random.RandomState(0).standard_normal((4, *shape)).astype("float32")
        # Batch norm needs real statistics, or the outputs vanish and compare equal for no reason.
        for layer in model.sublayers():
            if "BatchNorm" in type(layer).__name__:
                layer._momentum = 0.0
        with paddle.no_grad():
            model(paddle.to_tensor(x))
            model.eval()
            outputs = listed(model(paddle.to_tensor(x[:1])))
        spec = paddle.static.InputSpec([None, *shape], name="x")
        paddle.jit.save(model, str(folder / "model" / "inference"), [spec])
        if passes:
            optimize(paddle, folder)
        np.savez(folder / "run.npz", x[:1], *(output.numpy() for output in outputs))
        print("saved", name, flush=True)
        if input() == "float64":
            with paddle.no_grad():
                exact = listed(model.to(dtype="float64")(paddle.to_tensor(x[:1], "float64")))
            np.savez(folder / "exact.npz", *(output.numpy() for output in exact))
            print("saved", name, flush=True)
            input()


def distance(outputs, expected):
    return max(
        np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outputs, expected, strict=True)
    )


def check(python, names, passes):
    import fluidjax

    matches = {}
    with tempfile.TemporaryDirectory() as folder:
        command = [python, __file__, "--export", folder, *names, *["--passes"] * passes]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as paddle:
            saved = (line.split()[1] for line in paddle.stdout if line.startswith("saved "))
            for name in saved:
                x, *expected = np.load(Path(folder, "run.npz")).values()
                exact = None
                for form in ["model", "optimized"] if passes else ["model"]:
                    outputs, label = (
                        fluidjax.load(Path(folder, form)).run({"x": x}),
                        f"{name} {form}",
                    )
                    print(f"{label}: {distance(outputs, expected):.1e}", flush=True)
                    matches[label] = distance(outputs, expected) < TOLERANCE
                    if matches[label]:
                        continue
                    if exact is None:
                        print("float64", file=paddle.stdin, flush=True)
                        next(saved)
                        exact = list(np.load(Path(folder, "exact.npz")).values())
                    ours, theirs = distance(outputs, exact), distance(expected, exact)
                    print(f"  from float64: fluidjax {ours:.1e}, Paddle {theirs:.1e}", flush=True)
                    matches[label] = ours < 2 * theirs
                print(file=paddle.stdin, flush=True)
    failed = [name for name, match in matches.items() if not match]
    print(f"{len(matches) - len(failed)} match, {len(failed)} differ {failed}")
    return paddle.returncode or len(failed)


if __name__ == "__main__":
    passes, arguments = "--passes" in sys.argv, [word for word in sys.argv if word != "--passes"]
    if arguments[1] == "--export":
        export(Path(arguments[2]), arguments[3:], passes)
    else:
        sys.exit(check(arguments[1], arguments[2:], passes))
