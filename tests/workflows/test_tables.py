"""`fluidjax run` on CSV files, as spreadsheets save them."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import fluidjax as library
from fluidjax import FluidError, fluid
from fluidjax.formats.models import write_model
from tests.cli.networks import WEIGHT, building, save_linear
from tests.workflows.photos import save_model

CLEAN = "a,b\n1.5,-2\n0.25,4\n"
EXPECTED = np.float32([[1.5, -2], [0.25, 4]]) @ WEIGHT


@pytest.fixture
def score(fluidjax):
    save_linear("model")

    def run(text, model="model", **options):
        Path("in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [list(r["outputs"].values()) for r in library.predict(model, "in.csv", **options)]

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN[4:],
        "\ufeff" + CLEAN[4:],
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN[4:].replace(",", ";").replace(".", ","),
        'a,b\n"1,5",-2\n"0,25","4"',
        "Prices in 2020,\n,\n" + CLEAN,
        "A title\n\n" + CLEAN[4:],
        "a,b\n\n1.5,-2\n,\n0.25,4\n\n",
        ",,,\n,a,b,\n,1.5,-2,\n,0.25,4,\n",
        "1.5,\u22122\n0.25,\uff14\n",
        "a,b\n1.5E+00,-2.0\n.25,+4\n",
    ],
)
def test_a_spreadsheets_file_reads_as_a_clean_one(score, text):
    np.testing.assert_allclose(np.squeeze(score(text)), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,x\n", "in.csv, line 4: 'x' in the column 'b' is not a number"),
        (CLEAN + "1,\n", "line 4: the column 'b' is empty"),
        (CLEAN + "1,nan\n", "'nan' in the column 'b'"),
        (CLEAN + "1,1_0\n", "'1_0'"),
        (CLEAN + "1,1e39\n", "does not fit in float32"),
        (CLEAN + '1,"1,234.5"\n', "thousands"),
        (CLEAN + "1\n", "line 4: it has 1 cells"),
        (CLEAN + "1,2,3\n", "line 4: it has 3 cells"),
        (CLEAN + '1,"2\n3,4\n', "line 4.*quote"),
        ("1,x\n" + CLEAN[4:], "line 1: 'x'"),
        ("1,\n" + CLEAN[4:], "line 1: the column '2' is empty"),
        ("a;b\n1.234;2\n", "fraction or thousands"),
        ("a;b\n1,5;2,5\n1.234;2\n", "line 3: '1.234'"),
        ("0,1,2\n5,6,7\n", "may be a header"),
        ("n/a,n/a,2\n5,6,7\n", "may be a header"),
        ("id,a,b\n7,1,2\n", "takes 2 numbers, but in.csv gives 3"),
        ("a,b\n", "no rows below"),
        ("", "no rows"),
        (CLEAN.encode("utf-16"), "not utf-8 text"),
        ("é,b\n1,2\n".encode("cp1252"), "not utf-8 text"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(score, text, message):
    with pytest.raises(FluidError, match=message):
        score(text)


def test_options_settle_what_is_unclear(score):
    for text, options in [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("a;b\n1.500;-2\n0.25;4", {"decimal": "."}),
        ("B,x,a\n-2,0,1.5\n4,0,0.25", {"columns": ["a", "b"]}),
        ("x_1,id,x_0\n-2,0,1.5\n4,0,0.25", {}),
    ]:
        np.testing.assert_allclose(np.squeeze(score(text, **options)), EXPECTED)


def test_several_inputs_go_by_name_and_never_by_position(score):
    save_model(lambda a, b: a - b, "two", {"a": [None, 1], "b": [None, 1]})
    assert score("b,note,a\n1,x,5\n", "two") == [[4]]
    with pytest.raises(FluidError, match="no column 'a', 'b'"):
        score("1,5\n", "two")


def test_ids_keep_every_digit(score):
    with building() as (main, _):
        same = fluid.layers.assign(fluid.data("id", [None, 1], "int64"))
    main.set_interface(["id"], [same.name])
    write_model("ids", main.to_proto(), {})
    assert score(f"id\n{2**62 + 1}\n3.0\n", "ids") == [[2**62 + 1], [3]]
    for cell, message in ("1.5", "whole"), ("4.61169E+18", "lost digits"), (2**63, "does not fit"):
        with pytest.raises(FluidError, match=message):
            score(f"id\n{cell}\n", "ids")


def test_other_columns_are_copied_and_servings_names_are_used(fluidjax):
    conf = 'fetch_var {\n  name: "reduce_sum_0.tmp_0"\n  alias_name: "price"\n}'
    files = {"serving_server_conf.prototxt": conf}
    save_model(lambda x: fluid.layers.reduce_sum(x, 1), feeds={"x": [None, 2]}, files=files)
    Path("in.csv").write_text("id,a,b,price\n007,1,2,-3.5\n=A1,3,4,8\n")
    command = "run", "model", "in.csv", "--ignore", "id,price", "--force", "-o"
    fluidjax(*command, "out.csv")
    assert Path("out.csv").read_text().splitlines() == [
        '"row","id","input_price","price"',
        '1,"007","-3.5",3.0',
        '2,"\'=A1","8",7.0',
    ]
    assert "is an input" in fluidjax(*command, "in.csv", status=1).err


def test_memory_does_not_grow_with_the_rows(fluidjax, monkeypatch):
    monkeypatch.setenv("FLUIDJAX_TIER", "numpy")
    save_linear("model")
    model, peaks = library.load("model"), []
    for count in (300, 300, 3000):
        Path("in.csv").write_text("1.5,2.5\n" * count)
        tracemalloc.start()
        # Python keeps 2,000 spare tuples of each length up to 20, which would look like growth.
        library.predict(model, "in.csv", batch_size=25).save("out.csv", force=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
