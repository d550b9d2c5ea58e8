"""Every op is tested, and every op of Fluid 1.8.5 is accounted for."""

import pathlib

from fluidjax.ops import registry
from tests.recorder import fixture

ROOT = pathlib.Path(__file__).parents[2]


def unrecordable():
    """For each op that no Paddle can record on a CPU, the file that tests it."""
    lines = (ROOT / "tests/recorder/unrecordable.txt").read_text().splitlines()
    entries = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    return {op: path for path, *ops in entries for op in ops}


def test_every_op_has_a_case():
    recorded = {op for recording in fixture.load_all().values() for op in recording.ops}
    ours = {t for t, d in registry.definitions().items() if is_built_in(d.function)}
    assert sorted(ours - recorded - set(unrecordable())) == []


def is_built_in(function):
    return function.__module__.startswith("fluidjax.")


def test_unrecordable_ops_appear_in_the_test_named_for_them():
    untested = [op for op, path in unrecordable().items() if op not in (ROOT / path).read_text()]
    assert untested == []


def test_every_fluid_op_is_implemented_or_refused():
    types = set((fixture.FOLDER / "types-1.8.5.txt").read_text().split()) - {"feed", "fetch"}
    assert sorted(types - set(registry.definitions()) - set(registry.refusals())) == []


def test_no_op_is_both_implemented_and_refused():
    assert sorted(set(registry.definitions()) & set(registry.refusals())) == []
