"""Printing how results differ from those of a source, or of real Paddle."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fluidjax.cli import output

if TYPE_CHECKING:
    from fluidjax_converters.comparison import Difference
    from fluidjax_converters.op_by_op import Divergence


def cells(difference: "Difference") -> tuple[str, str]:
    verdict = "ok" if difference.passed else "differs"
    return difference.mismatch or f"{difference.error:.2g}", verdict


def print_differences(differences: Sequence["Difference"], title: str) -> None:
    rows = ((each.name, *cells(each)) for each in differences)
    output.print_table(("", "largest error", ""), rows, title)


def print_drawn(types: Sequence[str]) -> None:
    if types:
        output.say(f"The ops were compared on Paddle's random numbers in {', '.join(types)}")


def print_divergence(first: "Divergence", when: str = "") -> None:
    how = first.difference.mismatch or f"the largest error is {first.difference.error:.2g}"
    output.say(f"The two part ways {when}at op {first.index}: {first.description}", "bold")
    output.say(f"In {first.difference.name!r}, {how}")


def print_agreement(compared: int, results: Sequence["Difference"]) -> None:
    """Say that no op is at fault, and whether rounding explains the `results` that differ."""
    from fluidjax_converters.sensitivity import is_noise

    if compared:
        output.say(f"Given Paddle's inputs, all {output.counted(compared, 'op')} give its results")
    if not (differing := [each for each in results if not each.passed]):
        return
    shown = next((each for each in differing if not is_noise(each)), differing[0])
    moved = "change its shape" if shown.noise == math.inf else f"move it by {shown.noise:.2g}"
    cause = "accounts" if is_noise(shown) else "does not seem to account"
    output.say(f"Rounding {cause} for {shown.name!r}: weights changed by a millionth {moved}")
