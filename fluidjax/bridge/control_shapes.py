"""Output shapes for the ops on tensor arrays, rank tables and other state."""

import numpy as np

from fluidjax.bridge.shape_rules import rule
from fluidjax.bridge.shape_tracing import OpSignature, OutputSpecs, Spec


def _tensor(x: Spec, more_levels: int = 0) -> Spec:
    return Spec(x.shape, x.dtype, max(x.lod_level + more_levels, 0))


@rule("lod_array_length max_sequence_len", needs_shapes=False)
def _count(op: OpSignature) -> OutputSpecs:
    return {"Out": Spec((1,), np.int64)}


@rule("print")
def _print(op: OpSignature) -> OutputSpecs:
    return {"Out": op["In"]}


@rule("lod_tensor_to_array array_to_lod_tensor reorder_lod_tensor_by_rank", needs_shapes=False)
def _dealt(op: OpSignature) -> OutputSpecs:
    """Dealing sequences out by step takes a LoD level away, and collecting them gives it back."""
    change = {"lod_tensor_to_array": -1, "array_to_lod_tensor": 1}.get(op.type, 0)
    return {"Out": _tensor(op["X"], change)}


@rule("split_lod_tensor", needs_shapes=False)
def _halves(op: OpSignature) -> OutputSpecs:
    return dict.fromkeys(("OutTrue", "OutFalse"), op["X"].with_lod(0))


@rule("merge_lod_tensor merge_lod_tensor_infer", needs_shapes=False)
def _merged(op: OpSignature) -> OutputSpecs:
    return {"Out": op["InTrue"].with_lod(0)} if "InTrue" in op else {}


@rule("select_input select_output beam_search_decode", needs_shapes=False)
def _as_declared(op: OpSignature) -> OutputSpecs:
    return {}


@rule("tensor_array_to_tensor")
def _joined(op: OpSignature) -> OutputSpecs:
    x, stacks = op["X"], op.attrs["use_stack"]
    axis = op.attrs["axis"] % (len(x.shape) + stacks)
    shape = (*x.shape[:axis], -1, *x.shape[axis + (not stacks) :])
    return {"Out": Spec(shape, x.dtype), "OutIndex": Spec((-1,), np.int32)}


@rule("beam_search", needs_shapes=False)
def _continuations(op: OpSignature) -> OutputSpecs:
    column = Spec((-1, 1), None)
    return {"selected_ids": column, "selected_scores": column, "parent_idx": Spec((-1,), None)}


@rule("cudnn_lstm", needs_shapes=False)
def _stacked_lstm(op: OpSignature) -> OutputSpecs:
    x, width = op["Input"], op.attrs["hidden_size"] * (1 + op.attrs["is_bidirec"])
    return {
        "Out": x.with_shape((*x.shape[:2], width)),
        "last_h": op["InitH"],
        "last_c": op["InitC"],
    }


@rule("shuffle_batch", needs_shapes=False)
def _shuffled(op: OpSignature) -> OutputSpecs:
    return {"Out": op["X"], "ShuffleIdx": Spec((-1,), np.int64)}
