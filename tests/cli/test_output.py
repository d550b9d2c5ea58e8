import numpy as np

from fluidjax import fluid
from fluidjax.cli import output
from tests.cli import networks


def test_reports_have_a_version_and_are_not_spoilt_by_an_op_that_prints(fluidjax):
    networks.save_regression("program", lambda y: fluid.layers.Print(y, message="hello"))
    np.savez("data.npz", x=np.ones((2, 2), "f"), label=np.ones((2, 3), "f"))
    for command in (
        "train program data.npz -o run",
        "run run/model data.npz",
        "inspect run/model",
        "convert run/model --to fluid -o copy",
    ):
        result = fluidjax(*command.split(), "--json")
        assert result.json()["version"] == 1 and "hello" in result.err


def test_sizes_are_never_in_scientific_notation():
    sizes = [output.format_bytes(size) for size in (999, 999_400, 999_700)]
    assert sizes == ["999 B", "999 kB", "1 MB"]
