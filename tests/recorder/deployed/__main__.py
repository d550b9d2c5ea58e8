"""Record the models that this interpreter's Paddle is listed for."""

import argparse
import pathlib
import re
import sys
import tempfile

from tests.recorder import fixture
from tests.recorder.__main__ import apart
from tests.recorder.declare import Draw
from tests.recorder.deployed import networks, optimizers, quantizers, saving
from tests.recorder.record import VERSION

WAYS = {**vars(optimizers), **vars(quantizers)}
LIST = pathlib.Path(__file__).with_name("models.txt")


def record(way, network):
    with tempfile.TemporaryDirectory() as folder:
        built = saving.build(getattr(networks, network), Draw(network))
        files, outputs = WAYS[way](built, pathlib.Path(folder))
        program, params = saving.contents(files)
    name, feed = f"{way}-{network}", built.feed
    return {"name": name, "program": program, "params": params, "feed": feed, "outputs": outputs}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.recorder.deployed", description=__doc__)
    parser.add_argument("--into", type=pathlib.Path, help="record the whole list into this folder")
    parser.add_argument("--only", default="", metavar="REGEX", help="the models to record")
    options, models, failures = parser.parse_args(), [], 0
    if options.only and not options.into:
        parser.error("--only needs --into, or it would replace the fixture")
    for way, network, *releases in map(str.split, LIST.read_text().splitlines()):
        if (options.into or VERSION in releases) and re.search(options.only, f"{way}-{network}"):
            result = apart(record, way, network)
            if isinstance(result, str):
                failures += 1
                print(f"FAILED {way}-{network}: {result}", flush=True)
            else:
                models.append(result)
    fixture.save((options.into or fixture.FOLDER.parent / "deployed") / f"{VERSION}.npz", models)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
