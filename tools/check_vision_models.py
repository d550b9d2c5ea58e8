"""Check fluidjax against Paddle on every model of `paddle.vision.models`.

    python tools/check_vision_models.py PYTHON_WITH_PADDLE_2_6 [NAME ...]

Paddle exports each model with random weights and runs it; this process then loads and runs it too.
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
        input()


def check(python, names):
    import fluidjax

    errors = {}
    with tempfile.TemporaryDirectory() as folder:
        command = [python, __file__, "--export", folder, *names]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as paddle:
            for name in (line.split()[1] for line in paddle.stdout if line.startswith("saved ")):
                x, *expected = np.load(Path(folder, "run.npz")).values()
                pairs = zip(
                    fluidjax.load(Path(folder, "model")).run({"x": x}), expected, strict=True
                )
                errors[name] = max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs)
                print(f"{name}: {errors[name]:.1e}", flush=True)
                print(file=paddle.stdin, flush=True)
    failed = [name for name, error in errors.items() if not error < TOLERANCE]
    print(f"{len(errors) - len(failed)} match, {len(failed)} differ {failed}")
    return paddle.returncode or len(failed)


if __name__ == "__main__":
    if sys.argv[1] == "--export":
        export(Path(sys.argv[2]), sys.argv[3:])
    else:
        sys.exit(check(sys.argv[1], sys.argv[2:]))
