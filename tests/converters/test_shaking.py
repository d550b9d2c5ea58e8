import importlib
import sys
import textwrap

import numpy as np
import pytest

from fluidjax.errors import UnsupportedError
from fluidjax.ops import registry
from fluidjax_converters import convert
from fluidjax_converters.jax_source.modules import Symbol
from fluidjax_converters.jax_source.shaking import Library, symbol_of
from fluidjax_converters.jax_source.support import lifting
from tests.converters.helpers import model


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_definitions", dict(registry.definitions()))

    def module(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return module


def test_every_op_can_stand_alone(write):
    definitions = [
        d
        for d in registry.definitions().values()
        if d.function.__module__.startswith("fluidjax.ops") and not (d.host and d.effects)
        if d.function.__module__ != "fluidjax.ops.cpu.fused"  # No converter runs that pass.
    ]
    library = Library([Symbol(lifting.__name__, "lifted")], map(symbol_of, definitions))
    source = library.source("All ops.")
    assert "import fluidjax" not in source
    assert "from fluidjax" not in source
    everything = write("every_op", source)
    assert {registry.parameter_name(d.type) for d in definitions} <= vars(everything.lifted).keys()
    del sys.modules["every_op"]


def test_traits_stay_out_of_standalone_source():
    definitions = [registry.definitions()[t] for t in ("elementwise_add", "concat", "batch_norm")]
    source = Library([], map(symbol_of, definitions)).source("Three ops.")
    assert 'inputs="X Y"' in source
    for word in ("ChannelsLast", "OpSignature", "pools_batch", "statistics="):
        assert word not in source


def test_clashing_names_are_told_apart(write):
    write(
        "clash_one",
        """
        SIZE = 1
        UNUSED = 5
        def sum(x):
            return x + SIZE
        """,
    )
    write(
        "clash_two",
        """
        SIZE = 100
        def total(xs, SIZE_=1000):
            return sum([SIZE for SIZE in xs]) + SIZE + SIZE_
        """,
    )
    one, two = Symbol("clash_one", "sum"), Symbol("clash_two", "total")
    library = Library([one, two])
    merged = vars(write("clash_merged", library.source("Both.")))
    assert merged[library.names[one]](1) == 2
    assert merged[library.names[two]]([10, 20]) == 1130
    assert "UNUSED" not in merged


def test_a_custom_op_is_copied_or_refused(write, converted, tmp_path):
    write(
        "custom_ops",
        """
        import fluidjax
        import typer

        @fluidjax.op("tripled")
        def tripled(x):
            return 3 * x

        @fluidjax.op("printing")
        def printing(x):
            typer.echo("hello")
            return x
        """,
    )
    x = np.ones((1, 2), "f")
    result = converted(model(("tripled", "X=x", "Out=y"), x=x)[0])
    np.testing.assert_array_equal(result.apply({}, {"x": x}), [[[3, 3]]])
    with pytest.raises(UnsupportedError, match=r"printing \(1 in all\): .* package typer"):
        convert(model(("printing", "X=x", "Out=y"), x=x)[0], "jax", tmp_path / "out")
