"""Check fluidjax against Paddle on every model of `paddle.vision.models`.

    python tools/check_vision_models.py PYTHON_WITH_PADDLE_2_OR_3 [NAME ...]

Paddle exports each model with random weights and runs it; this process then loads and runs it too.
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


def export(folder, names):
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
            outputs = paddle.utils.flatten(model(paddle.to_tensor(x[:2])))
        spec = paddle.static.InputSpec([None, *shape], name="x")
        paddle.jit.save(model, str(folder / "model" / "inference"), [spec])
        np.savez(folder / "run.npz", x[:2], *(output.numpy() for output in outputs))
        print("saved", name, flush=True)
        if input() == "float64":
            with paddle.no_grad():
                exact = paddle.utils.flatten(
                    model.to(dtype="float64")(paddle.to_tensor(x[:2], "float64"))
                )
            np.savez(folder / "exact.npz", *(output.numpy() for output in exact))
            print("saved", name, flush=True)
            input()


def distance(outputs, expected):
    return max(
        np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outputs, expected, strict=True)
    )


def check(python, names):
    import fluidjax

    matches = {}
    with tempfile.TemporaryDirectory() as folder:
        command = [python, __file__, "--export", folder, *names]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as paddle:
            saved = (line.split()[1] for line in paddle.stdout if line.startswith("saved "))
            for name in saved:
                x, *expected = np.load(Path(folder, "run.npz")).values()
                outputs = fluidjax.load(Path(folder, "model")).run({"x": x})
                print(f"{name}: {distance(outputs, expected):.1e}", flush=True)
                matches[name] = distance(outputs, expected) < TOLERANCE
                if not matches[name]:
                    print("float64", file=paddle.stdin, flush=True)
                    next(saved)
                    exact = list(np.load(Path(folder, "exact.npz")).values())
                    ours, theirs = distance(outputs, exact), distance(expected, exact)
                    print(f"  from float64: fluidjax {ours:.1e}, Paddle {theirs:.1e}", flush=True)
                    matches[name] = ours < 2 * theirs
                print(file=paddle.stdin, flush=True)
    failed = [name for name, match in matches.items() if not match]
    print(f"{len(matches) - len(failed)} match, {len(failed)} differ {failed}")
    return paddle.returncode or len(failed)


if __name__ == "__main__":
    if sys.argv[1] == "--export":
        export(Path(sys.argv[2]), sys.argv[3:])
    else:
        sys.exit(check(sys.argv[1], sys.argv[2:]))
