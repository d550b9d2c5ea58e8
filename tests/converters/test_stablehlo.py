import jax
import numpy as np
import pytest

from fluidjax import Ragged
from fluidjax.errors import UnsupportedError
from fluidjax_converters import convert
from fluidjax_converters.sources import Source
from tests.converters.helpers import assert_same, linear, model
from tests.programs import MODELS, recorded_steps


def exported(source, folder, **options):
    convert(source, "stablehlo", folder / "artifact", **{"check": False, **options})
    return jax.export.deserialize(bytearray((folder / "artifact").read_bytes()))


@pytest.mark.parametrize("name", ["lenet", "vit_shape_chains", "dynamic_rnn_tagger"])
def test_matches_paddle_at_two_sizes(tmp_path, name):
    steps, tolerance = recorded_steps(name)
    artifact = exported(MODELS / name / "model", tmp_path, inputs=steps[0][0])
    assert (artifact.fun_name, artifact.platforms) == ("fluidjax_v1", ("cpu", "cuda"))
    for feed, expected in steps[:2]:
        flat = {n: (x.values, *x.offsets) if isinstance(x, Ragged) else x for n, x in feed.items()}
        with jax.enable_x64():
            results = [
                Ragged.from_offsets(y[0][: y[-1][-1]], y[1:]) if isinstance(y, tuple) else y
                for y in jax.device_get(artifact.call(flat))
            ]
        assert_same(results, expected, tolerance)


def test_is_checked_and_readable(tmp_path):
    program, weights = linear()
    conversion = convert(program, "stablehlo", tmp_path / "a", mlir=tmp_path / "a.mlir", **weights)
    signature, expiry = conversion.notes
    assert signature == "'x' takes [batch, 2]" and "convert again" in expiry
    assert [difference.passed for difference in conversion.differences] == [True]
    assert "tensor<?x2xf32>" in (tmp_path / "a.mlir").read_text()


def test_too_long_a_sequence_spoils_the_result(tmp_path):
    program, _ = model(
        ("sequence_pool", "X=x", "Out=y", {"pooltype": "SUM"}), x=np.ones((1, 1), "f")
    )
    program.global_block().vars["x"].describe(lod_level=1)
    artifact, rows = exported(program, tmp_path, max_length=8), np.ones((10, 1), "f")
    np.testing.assert_array_equal(artifact.call({"x": (rows, np.int32([0, 2, 10]))}), [[[2], [8]]])
    assert np.isnan(artifact.call({"x": (rows, np.int32([0, 1, 10]))})[0]).all()


def test_host_ops_are_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"multiclass_nms \(1 in all\): it runs on the host"):
        exported(MODELS / "ssd" / "model", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_size_that_cannot_stay_open_needs_a_shape(tmp_path):
    program, _ = model(
        ("unstack", "X=x", "Y=y,z", {"axis": 1, "num": 2}), x=np.ones((1, 2, 3), "f")
    )
    program.global_block().vars["x"].describe(shape=(-1, -1, 3))
    with pytest.raises(UnsupportedError, match=r"(?s)unstack.*--input-shape"):
        exported(program, tmp_path)
    artifact = exported(program, tmp_path, input_shapes={"x": (1, 2, 3)})
    x = np.arange(24, dtype="f").reshape(4, 2, 3)
    np.testing.assert_array_equal(artifact.call({"x": x})[0], x[:, 0])


def test_a_seeded_program_draws_what_the_check_expects(tmp_path):
    program, _ = model(("dropout", "X=x", "Out=y Mask=m"), x=np.ones((1, 64), "f"))
    program.random_seed, feed = 7, {"x": np.ones((1, 64), "f")}
    [[(expected, _)]] = Source(program, {}).run(feed)
    np.testing.assert_array_equal(exported(program, tmp_path).call(feed, np.uint32(0))[0], expected)
