"""Programs without a version, as development builds write them."""

import numpy as np
import pytest

from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.ir import Program
from tests.programs import program
from tests.recorder import fixture

EXPORTS = {
    path.stem: fixture.load(path)[0]["program"]
    for path in sorted((fixture.FOLDER.parent / "deployed").glob("*.npz"))
}
# The entries that tell releases apart, as `core.get_op_version_map()` gives them in each.
MAPS = {2_000_000: {"elementwise_mod": 1}}
MAPS[2_001_000] = MAPS[2_000_000] | {"p_norm": 1, "set_value": 2}
MAPS[2_002_000] = MAPS[2_001_000] | {"yolo_box": 1, "set_value": 3}
MAPS[2_003_000] = MAPS[2_002_000] | {"transfer_layout": 1}
MAPS[2_004_000] = MAPS[2_003_000] | {"auc": 1}
MAPS[2_005_000] = MAPS[2_004_000] | {"set_value": 4}
MAPS[2_006_000] = {type: n for type, n in MAPS[2_005_000].items() if type != "elementwise_mod"}
ITEM = "slice", "Input=x", "Out=y", {"axes": [0], "starts": [0], "ends": [1], "decrease_axis": [0]}


def unstamped(desc, op_versions=None):
    desc.version.version = 0
    for type, version in (op_versions or {}).items():
        desc.op_version_map.pair.add(op_name=type).op_version.version = version
    return Program(desc)


@pytest.mark.parametrize("release", MAPS)
def test_the_op_version_map_gives_the_release(release):
    assert unstamped(program().to_proto(), MAPS[release]).paddle_version == release


@pytest.mark.parametrize(
    ("release", "expected"),
    [("1.8.5", 1_008_005), ("2.2.2", 2_002_000), ("2.5.2", 2_005_000), ("2.6.2", 2_006_000)],
)
def test_real_exports_are_recognised(release, expected):
    assert unstamped(ProgramDesc.FromString(EXPORTS[release])).paddle_version == expected


@pytest.mark.parametrize(
    ("mapped", "shape", "expected"), [(2_005_000, (), 2_006_000), (2_006_000, (1,), 2_005_000)]
)
def test_the_declared_rank_of_an_item_outweighs_the_map(mapped, shape, expected):
    desc = program(ITEM, x=np.zeros(3, "f"), y=np.zeros(shape, "f")).to_proto()
    assert unstamped(desc, MAPS[mapped]).paddle_version == expected


def test_a_copy_keeps_the_release_when_the_op_that_showed_it_is_gone():
    source = unstamped(program(("matmul_v2", "X=x Y=x", "Out=y")).to_proto())
    source.global_block().remove_op(0)
    assert source.copy().paddle_version == 2_000_000
