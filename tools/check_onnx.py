"""Convert saved models to ONNX, and replay their recordings of real Paddle under ONNX Runtime.

    python tools/check_onnx.py FOLDER... [--no-check] [--keep FOLDER]

Each `expected.npz` below the folders belongs to the model in `model` beside it. Shapes, dtypes,
LoDs and integers must be equal, and floats within the recording's own tolerance.
"""

import argparse
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

from fluidjax_converters import convert
from fluidjax_converters.probe import run_onnx


def replay(recording, output):
    with np.load(recording) as arrays:
        meta = json.loads(arrays["meta"].tobytes())
        steps = [
            (
                {name: (arrays[x["array"]], x["lod"]) for name, x in step["feed"].items()},
                [(name, arrays[x["array"]], x["lod"]) for name, x in step["fetch"]],
            )
            for step in meta["steps"]
        ]
    answers = run_onnx(output, [feed for feed, _ in steps])
    for answer, (_, fetches) in zip(answers, steps, strict=True):
        for [(got, got_lod)], (name, expected, lod) in zip(answer, fetches, strict=True):
            np.testing.assert_equal(got_lod, lod, f"the LoD of {name}")
            if expected.dtype.kind == "f":
                tolerance = meta["rtol"], meta["atol"]
                np.testing.assert_allclose(got, expected, *tolerance, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(got, expected, name, strict=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--no-check", action="store_true", help="skip the conversion's own check")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the ONNX files")
    parser.add_argument("--traceback", action="store_true")
    options = parser.parse_args()
    recordings = [
        path for folder in options.folders for path in sorted(folder.rglob("expected.npz"))
    ]
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for recording in recordings:
            name, start = recording.parent.name, time.process_time()
            output = Path(options.keep or scratch, f"{name}.onnx")
            try:
                model = recording.with_name("model")
                convert(model, "onnx", output, check=not options.no_check, force=True)
                replay(recording, output)
                print(f"ok   {name} ({time.process_time() - start:.1f} s)", flush=True)
            except Exception as error:
                failed += 1
                print(f"FAIL {name}: {' '.join(str(error).split())[:600]}", flush=True)
                if options.traceback:
                    traceback.print_exc(limit=-8)
    print(f"{len(recordings) - failed} passed, {failed} failed")
    return int(failed > 0 or not recordings)


if __name__ == "__main__":
    sys.exit(main())
