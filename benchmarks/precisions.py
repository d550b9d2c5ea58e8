"""fluidjax in each precision, with its error, beside handwritten JAX. Meant for a GPU.

    python benchmarks/precisions.py [CASE ...]

The networks are built with fluidjax's own layers, so no Paddle is needed.
"""

import sys
import tempfile
from pathlib import Path

import contender
import handwritten
import jax
import numpy as np

import fluidjax
from fluidjax import fluid

CASES = ["resnet50", "mobilenet_v2", "bert", "mlp", "resnet20", "transformer", "lstm", "ragged_ctr"]


def timed(name, folder, precision):
    arguments = [name, str(folder), "--precision", precision]
    with fluid.scope_guard(fluid.Scope()):
        milliseconds, first = contender.warm_up(contender.parse_options(arguments))
        return first | {"ms": milliseconds(2)}


def main(cases):
    fluidjax.install_as_paddle()
    import prepare

    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    print("| Case | Handwritten ms | float32 ms | tensorfloat32 ms (error) | bfloat16 ms (error) |")
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, case)
            with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
                prepare.main(case, folder)
            known = case in handwritten.NETWORKS
            cells = [f"{timed('handwritten', folder, 'float32')['ms']:.3g}" if known else ""]
            exact = timed("fluidjax", folder, "float32")
            cells.append(f"{exact['ms']:.3g}")
            for precision in "tensorfloat32", "bfloat16":
                result, answers = timed("fluidjax", folder, precision), np.array(exact["answers"])
                error = np.abs(result["answers"] - answers).max() / np.abs(answers).max()
                cells.append(f"{result['ms']:.3g} ({error:.0e})")
        print("|", " | ".join([case, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
