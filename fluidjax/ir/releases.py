"""Which release wrote a program that has no version: an early one, or a development build."""

from collections.abc import Iterable, Iterator

from fluidjax.formats.attributes import AttrType
from fluidjax.formats.framework_pb2 import BlockDesc, OpDesc, ProgramDesc
from fluidjax.ops import versions

# An entry of the op version map that each release was the first to write.
_NEW_OP_VERSIONS = {
    ("p_norm", 1): versions.PADDLE_2_1,
    ("yolo_box", 1): versions.PADDLE_2_2,
    ("transfer_layout", 1): versions.PADDLE_2_3,
    ("auc", 1): versions.PADDLE_2_4,
    ("set_value", 4): versions.PADDLE_2_5,
}
# Until 2.5, `static.save_inference_model` writes no map, and only ops and attributes give it away.
_NEW_NAMES = {
    **dict.fromkeys(
        """bilinear_interp_v2 expand_v2 flatten_contiguous_range matmul_v2 mkldnn_data_type
        multiclass_nms3 nearest_interp_v2 pad3d rnn set_value tile top_k_v2 use_addto""".split(),
        versions.PADDLE_2,
    ),
    "with_quant_attr": versions.PADDLE_2_2,
}
# Before 1.6 no program has a version. But Paddle saved all of an op's attributes, so a program that
# lacks one of these is older than the release that brought it.
_NEW_ATTRIBUTES = {
    "box_coder": {"axis": versions.FLUID_1_3},
    "conv2d": {
        "fuse_residual_connection": versions.FLUID_1_1,
        "fuse_brelu": versions.FLUID_1_5,
        "padding_algorithm": versions.FLUID_1_6,
    },
    "mul": {"scale_x": versions.FLUID_1_6},
    "yolov3_loss": {"use_label_smooth": versions.FLUID_1_4},
}
_MINOR_RELEASE = 1_000


def infer_release(desc: ProgramDesc) -> int:
    """The latest Fluid, or else the earliest Paddle 2, that fits what the program holds."""
    mapped = {pair.op_name: pair.op_version.version for pair in desc.op_version_map.pair}
    signs = [release for (type, n), release in _NEW_OP_VERSIONS.items() if mapped.get(type, 0) >= n]
    if versions.PADDLE_2_5 in signs and "elementwise_mod" not in mapped:
        signs.append(versions.PADDLE_2_6)  # it added no entry, but dropped some
    if desc.HasField("op_version_map"):
        signs.append(versions.PADDLE_2)
    ops = [op for block in desc.blocks for op in block.ops]
    names = {op.type for op in ops} | {attr.name for op in ops for attr in op.attrs}
    signs += [_NEW_NAMES[name] for name in names & _NEW_NAMES.keys()]
    if not signs:
        is_early = "op_role" in names and "op_device" not in names
        return min([versions.FLUID, *(_upper_bounds(ops) if is_early else ())])
    # A build from between two releases may have the ranks of either, and declares those.
    ranks = {sign for block in desc.blocks for sign in _scalar_ranks(block)}
    if ("slice", 0) in ranks:
        return versions.PADDLE_2_6
    release = max(*signs, versions.ZERO_DIM if ("fill_constant", 0) in ranks else 0)
    return min(release, versions.PADDLE_2_5) if ("slice", 1) in ranks else release


def _upper_bounds(ops: Iterable[OpDesc]) -> Iterator[int]:
    for op in ops:
        types = {attr.name: attr.type for attr in op.attrs}
        for name, release in _NEW_ATTRIBUTES.get(op.type, {}).items():
            if name not in types:
                yield release - _MINOR_RELEASE
        if op.type == "hash" and types.get("mod_by") == AttrType.INT:
            yield versions.FLUID_1_5


def _scalar_ranks(block: BlockDesc) -> Iterator[tuple[str, int]]:
    """The declared ranks of constants of a stated shape, and of slices that drop every axis."""
    ranks = {var.name: len(var.type.lod_tensor.tensor.dims) for var in block.vars}
    for op in block.ops:
        inputs = {slot.parameter: slot.arguments[0] for slot in op.inputs if slot.arguments}
        lengths = {attr.name: len(attr.ints) + len(attr.longs) for attr in op.attrs}
        if op.type == "fill_constant" and not inputs and "shape" in lengths:
            yield op.type, lengths["shape"]
        elif op.type == "slice" and 0 < lengths.get("decrease_axis", 0) == ranks.get(
            inputs.get("Input", "")
        ):
            results = (name for slot in op.outputs for name in slot.arguments)
            yield from ((op.type, ranks[name]) for name in results if name in ranks)
