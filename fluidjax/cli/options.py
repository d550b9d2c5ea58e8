"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A folder, a program file, a prefix or an archive.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="NAME=FILE",
        help="A .npy or .npz. A .npz without NAME gives all its arrays. Repeatable.",
    ),
]
InputShapes = Annotated[
    list[str] | None,
    typer.Option(
        "--input-shape",
        metavar="NAME=1,3,224,224",
        help="The shape of a generated input. Repeatable.",
    ),
]
Fetches = Annotated[
    list[str] | None,
    typer.Option(
        "--fetch", metavar="NAME", help="A variable to return in place of the model's. Repeatable."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]
Device = Annotated[
    str | None,
    typer.Option("--device", metavar="cpu|gpu|gpu:N", help="By default a GPU, if JAX sees one."),
]
Precision = Annotated[
    str | None,
    typer.Option(
        "--precision",
        metavar="float32|tensorfloat32|bfloat16",
        help="What products and convolutions compute in. By default float32.",
    ),
]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**32 - 1, help="The seed of all that is random.")
]
DataFiles = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[DATA]...",
        help="Images or folders of them, CSV files, a .npz of inputs, or with --desc slot files.",
    ),
]
LabelledFiles = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[DATA]...",
        help="A folder with a folder of images for each class, CSV files, a .npz of inputs and "
        "labels, or with --desc slot files.",
    ),
]
Label = Annotated[
    str, typer.Option("--label", help="The name of the labels' column, array or slot.")
]
Desc = Annotated[
    Path | None, typer.Option("--desc", help="The DataFeedDesc that describes the slot files.")
]
AllowPipeCommand = Annotated[
    bool, typer.Option("--allow-pipe-command", help="Let the desc run its shell command.")
]
AllowTrailingSlots = Annotated[
    bool,
    typer.Option(
        "--allow-trailing-slots", help="Skip what follows the desc's last slot on a line."
    ),
]
Tolerance = Annotated[
    float,
    typer.Option(min=0, help="The largest error allowed, as a fraction of the largest value."),
]
