"""Every op is tested, and every op of Fluid 1.8.5 is accounted for."""

import pathlib
import re

from fluidjax.ops import registry
from tests.recorder import fixture

TESTS = pathlib.Path(__file__).parents[1]


def covered():
    """The ops that tests are marked as covering. conftest.py checks that they run there."""
    marks = (
        re.findall(r'mark\.covers\("(.*?)"\)', path.read_text()) for path in TESTS.rglob("*.py")
    )
    return {op for found in marks for types in found for op in types.split()}


def test_every_op_has_a_case():
    recorded = {op for recording in fixture.load_all().values() for op in recording.ops}
    ours = {t for t, d in registry.definitions().items() if registry.is_built_in(d)}
    assert sorted(ours - recorded - covered()) == []


def test_every_fluid_op_is_implemented_or_refused():
    types = set((fixture.FOLDER / "types-1.8.5.txt").read_text().split()) - {"feed", "fetch"}
    assert sorted(types - set(registry.definitions()) - set(registry.refusals())) == []


def test_no_op_is_both_implemented_and_refused():
    assert sorted(set(registry.definitions()) & set(registry.refusals())) == []
