"""Output shapes for the detection ops whose numbers of rows depend on values."""

import numpy as np

from fluidjax.bridge.shape_rules import rule
from fluidjax.bridge.shape_tracing import OpSignature, OutputSpecs, Spec


def _rows(dtype: object, *width: int) -> Spec:
    return Spec((-1, *width), dtype)


@rule("multiclass_nms multiclass_nms2 matrix_nms locality_aware_nms retinanet_detection_output")
def _detections(op: OpSignature) -> OutputSpecs:
    """Fluid declares a row for each box of one image, whatever comes out."""
    boxes = op["BBoxes"]
    if len(boxes.shape) != 3:
        raise ValueError(f"the boxes must have 3 dimensions, but are {list(boxes.shape)}")
    rows = boxes.shape[1] if len(op["Scores"].shape) == 3 else -1
    levels = int(op.type.startswith(("multiclass", "matrix")))
    return {
        "Out": Spec((rows, boxes.shape[2] + 2), boxes.dtype, levels),
        "Index": Spec((rows, 1), None, levels),
    }


@rule("detection_map", needs_shapes=False)
def _mean_precision(op: OpSignature) -> OutputSpecs:
    return {"MAP": Spec((1,), np.float32)}


@rule("rpn_target_assign retinanet_target_assign", needs_shapes=False)
def _anchor_targets(op: OpSignature) -> OutputSpecs:
    return (
        dict.fromkeys(("LocationIndex", "ScoreIndex"), _rows(np.int32))
        | dict.fromkeys(("TargetLabel", "ForegroundNumber"), _rows(np.int32, 1))
        | dict.fromkeys(("TargetBBox", "BBoxInsideWeight"), _rows(op["Anchor"].dtype, 4))
    )


@rule("generate_proposals", needs_shapes=False)
def _proposals(op: OpSignature) -> OutputSpecs:
    return {"RpnRois": _rows(op["Scores"].dtype, 4), "RpnRoiProbs": _rows(op["Scores"].dtype, 1)}


@rule("generate_proposal_labels", needs_shapes=False)
def _proposal_targets(op: OpSignature) -> OutputSpecs:
    dtype, slots = op["RpnRois"].dtype, ("BboxTargets", "BboxInsideWeights", "BboxOutsideWeights")
    offsets = dict.fromkeys(slots, _rows(dtype, 4 * op.attrs["class_nums"]))
    return {"Rois": _rows(dtype, 4), "LabelsInt32": _rows(np.int32, 1), **offsets}


@rule("generate_mask_labels", needs_shapes=False)
def _mask_targets(op: OpSignature) -> OutputSpecs:
    return {
        "MaskRois": _rows(op["Rois"].dtype, 4),
        "RoiHasMaskInt32": _rows(np.int32, 1),
        "MaskInt32": _rows(np.int32, op.attrs["num_classes"] * op.attrs["resolution"] ** 2),
    }


@rule("distribute_fpn_proposals", needs_shapes=False)
def _by_level(op: OpSignature) -> OutputSpecs:
    levels = [op["FpnRois"].with_shape((-1, 4))] * op.output_counts["MultiFpnRois"]
    return {"MultiFpnRois": levels, "RestoreIndex": _rows(np.int32, 1)}


@rule("collect_fpn_proposals", needs_shapes=False)
def _best_of_levels(op: OpSignature) -> OutputSpecs:
    return {"FpnRois": Spec((op.attrs["post_nms_topN"], 4), op["MultiLevelRois"].dtype)}
