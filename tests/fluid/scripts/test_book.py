"""The scripts print what they print under Fluid 1.8.5, as recorded in fixtures/book."""

import pathlib
import runpy
import sys

import numpy as np
import pytest

ROOT = pathlib.Path(__file__).parents[3]
BOOK = ROOT / "examples" / "book"


def numbers(text):
    return [float(word) for line in text.splitlines() for word in line.split()[1:]]


@pytest.mark.parametrize("name", sorted({path.stem for path in BOOK.glob("*.py")} - {"common"}))
def test_chapter(paddle, name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(BOOK)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(BOOK / f"{name}.py"))
    del sys.modules["common"]
    expected = (ROOT / "tests" / "fixtures" / "book" / f"{name}.txt").read_text()
    np.testing.assert_allclose(numbers(capsys.readouterr().out), numbers(expected), rtol=1e-5)
