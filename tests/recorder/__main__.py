"""Record families of cases with the Paddle that this interpreter has."""

import argparse
import multiprocessing
import pathlib
import re
import sys

from tests.recorder import fixture, record
from tests.recorder.declare import declared


def apart(recorder, *arguments):
    """A recording, or why there is none. In a process of its own, since Paddle can crash."""

    def work(sender):
        try:
            sender.send(recorder(*arguments))
        except Exception as error:
            summary = str(error).split("Error Message Summary:")[-1]
            sender.send(f"{type(error).__name__}: {' '.join(summary.split())[-600:]}")

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work, args=(sender,))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return "Paddle crashed"
    finally:
        process.join()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.recorder", description=__doc__)
    parser.add_argument("families", nargs="+", metavar="FAMILY")
    parser.add_argument("--variants", type=int, default=0, metavar="N", help="draw N other sets")
    parser.add_argument("--into", type=pathlib.Path, metavar="FOLDER", help="a scratch folder")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to record")
    parser.add_argument("--any-release", action="store_true", help="also other releases' cases")
    options = parser.parse_args()
    if (options.variants or options.only or options.any_release) and not options.into:
        parser.error("these options need --into, or they would replace the fixture")

    failures = 0
    for family in options.families:
        recordings = []
        for variant in range(1, options.variants + 1) or [0]:
            for name, case in declared(family, variant):
                is_ours = options.any_release or record.VERSION in case.paddle.split()
                if is_ours and re.search(options.only, name):
                    result = apart(record.record, name, case)
                    if isinstance(result, str):
                        failures += 1
                        print(f"FAILED {name}: {result}", flush=True)
                    else:
                        recordings.append(result)
        if recordings:
            path = (options.into or fixture.FOLDER) / f"{family}-{record.VERSION}.npz"
            fixture.save(path, recordings)
            print(f"{path}: {len(recordings)} cases, {path.stat().st_size} bytes")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
