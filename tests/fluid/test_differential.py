"""The programs that we build are those that Fluid 1.8.5 builds."""

import functools
import re

import pytest

from fluidjax import fluid
from tests.fluid.differential import FIXTURES, cases_of, load, module_names
from tests.fluid.differential.describe import describe_case, describe_signature

CASES = [(module, name) for module in module_names() for name in cases_of(load(module))]


@functools.cache
def recorded(module):
    sections = re.split(r"^== ", (FIXTURES / f"{module}.txt").read_text(), flags=re.MULTILINE)
    return dict(section.split("\n", 1) for section in sections[1:])


@pytest.mark.parametrize(("module", "name"), CASES)
def test_program(module, name):
    case, expected = getattr(load(module), name), recorded(module)[name]
    for theirs, ours in getattr(case, "replacements", ()):
        expected, count = re.subn(theirs, ours, expected)
        assert count, f"Fluid's program has no {theirs!r}"
    assert describe_case(fluid, case) == expected.splitlines()


@pytest.mark.parametrize("module", [m for m in module_names() if hasattr(load(m), "SIGNATURES")])
def test_signatures(module):
    expected = recorded(module)["SIGNATURES"].splitlines()
    assert [describe_signature(fluid, line.partition("(")[0]) for line in expected] == expected
