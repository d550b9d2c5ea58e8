"""`fluidjax demo`: run, fine-tune and convert the digits model that Fluid trained."""

import contextlib
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import fluidjax
from fluidjax.cli import output
from fluidjax.cli.display import Display
from fluidjax.demo import DATA, MODEL
from fluidjax.errors import FluidError
from fluidjax.formats.arrays import read_arrays
from fluidjax.formats.files import reporting
from fluidjax.workflows.inputs.options import ImageOptions

_CREDIT = (
    'Data: "Optical Recognition of Handwritten Digits", E. Alpaydin and C. Kaynak (1998),\n'
    "UCI Machine Learning Repository, CC BY 4.0."
)
_SHADES = " .:+*#@"
_DIGITS_SHOWN = 4
_TUNING: dict[str, Any] = {"loss": "cross-entropy", "epochs": 4, "learning_rate": 2e-3, "keep": 1}
_TUNING |= {
    "new_head": False,
    "labels": "zero one two three four five six seven eight nine".split(),
}
_PIXELS = ImageOptions(size=8, interpolation="area", mean=0, std=1, channels="gray")


def demo(
    out: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Keep the images and the models in this folder."),
    ] = None,
) -> None:
    """See fluidjax run, fine-tune and convert a small model that Fluid 1.8.5 trained."""
    data = read_arrays(DATA)
    with _workspace(out) as folder:
        model = _run(data)
        tuned = _fine_tune(model, data, folder)
        _convert(tuned, 1 - data["test_images"], folder / "jax", kept=out is not None)
    output.say(f"\n{_CREDIT}", "dim")
    if out is None:
        output.say("\nNothing was kept. To keep the files, run:")
        _suggest("demo", "--output", "fluidjax-demo")
        return
    output.say("\nTry these next, and then a model of your own in the place of this one:")
    _suggest("inspect", tuned)
    _suggest("run", tuned, folder / "digits/test/7", "--top", 1)
    _suggest("evaluate", tuned, folder / "digits/test")
    _suggest("train", tuned, folder / "digits/train", "--output", folder / "retrained")


def _suggest(*arguments: object) -> None:
    """Name the command as it was found, since its environment may not be on the PATH."""
    started = Path(sys.argv[0])
    program = [str(started)] if started.stem == "fluidjax" else [sys.executable, "-m", "fluidjax"]
    if (found := shutil.which("fluidjax")) and Path(found).parent == Path(sys.executable).parent:
        program = ["fluidjax"]
    output.say(f"  {shlex.join([*program, *map(str, arguments)])}")


@contextlib.contextmanager
def _workspace(out: Path | None) -> Iterator[Path]:
    if out is None:
        with tempfile.TemporaryDirectory(prefix="fluidjax-demo-") as folder:
            yield Path(folder)
    elif (out := out.expanduser()).exists() and (out.is_file() or any(out.iterdir())):
        raise FluidError(f"{out} already exists, and is not an empty folder")
    else:
        yield out


def _run(data: dict[str, np.ndarray]) -> fluidjax.Model:
    output.say("1. Run a digit classifier that Fluid 1.8.5 trained and saved\n", "bold")
    model, images, recorded = fluidjax.load(MODEL), data["test_images"], data["test_probabilities"]
    [answers] = model.run({"image": images})
    _draw(images[:_DIGITS_SHOWN, 0], answers[:_DIGITS_SHOWN])
    same = np.sum(answers.argmax(1) == recorded.argmax(1))
    rows = [
        ("accuracy", f"{_accuracy(answers, data):.1%} of {len(images)} test images"),
        ("Fluid's digit", f"the same for {same} of {len(images)}"),
        ("Fluid's probabilities", f"the same to within {np.abs(answers - recorded).max():.1e}"),
    ]
    output.print_table(["", ""], rows)
    return model


def _draw(images: np.ndarray, answers: np.ndarray) -> None:
    shades = np.array(list(_SHADES))[np.rint(images * (len(_SHADES) - 1)).astype(int)]
    for rows in shades.repeat(2, axis=2).swapaxes(0, 1):  # a character is half as wide as high
        output.say("  " + "  ".join("".join(row) for row in rows), "cyan")
    captions = (f"{answer.argmax()} ({answer.max():.1%})".center(16) for answer in answers)
    output.say("  " + "  ".join(captions) + "\n")


def _fine_tune(model: fluidjax.Model, data: dict[str, np.ndarray], folder: Path) -> Path:
    output.say("\n2. Fine-tune it on negatives of the images, which it has never seen\n", "bold")
    for part in ("train", "test"):
        _save_pictures(1 - data[f"{part}_images"], data[f"{part}_labels"], folder / "digits" / part)
    with Display() as display:
        shown: dict[str, Any] = {"on_start": display.start, "on_step": display.update}
        run = fluidjax.train(MODEL, folder / "digits/train", folder, **_TUNING, **_PIXELS, **shown)
    assert run.model is not None
    before, after = (
        _accuracy(each.run({"image": 1 - data["test_images"]})[0], data)
        for each in (model, fluidjax.load(run.model))
    )
    steps = f"{run.steps} steps of Adam"
    output.print_table(
        ["", ""],
        [("accuracy before", f"{before:.1%}"), ("accuracy after", f"{after:.1%}, in {steps}")],
    )
    return run.model


def _save_pictures(images: np.ndarray, labels: np.ndarray, folder: Path) -> None:
    from PIL import Image

    with reporting("write", folder):
        for number, (image, label) in enumerate(zip(images[:, 0], labels[:, 0], strict=True)):
            (folder / str(label)).mkdir(parents=True, exist_ok=True)
            pixels = np.rint(image * 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{label}/{number:04}.png")


def _convert(model: Path, images: np.ndarray, destination: Path, *, kept: bool) -> None:
    from fluidjax_converters import convert

    output.say("\n3. Convert it to plain JAX, which needs neither Paddle nor fluidjax\n", "bold")
    with output.errors.status("checking it in a fresh process"):
        result = convert(model, "jax", destination, inputs={"image": images})
    error = max(difference.error for difference in result.differences)
    rows = [
        ("files", ", ".join(sorted(file.name for file in result.files))),
        ("its probabilities", f"the same to within {error:.1e}"),
    ]
    output.print_table(["", ""], rows + [("kept in", f"{model} and {destination}")] * kept)


def _accuracy(answers: np.ndarray, data: dict[str, np.ndarray]) -> float:
    return float(np.mean(answers.argmax(1) == data["test_labels"][:, 0]))
