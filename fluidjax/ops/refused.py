"""The ops of Fluid 1.8 that are left out, and why."""

from fluidjax.ops.registry import refuse

_INSTEAD = "use data-parallel collective training instead"

refuse(
    """checkpoint_notify distributed_lookup_table fetch_barrier fl_listen_and_serv listen_and_serv
    prefetch pull_sparse pull_sparse_v2 push_dense recv recv_save send send_barrier""",
    f"it needs a parameter server; {_INSTEAD}",
)
refuse(
    """fake_init lookup_sparse_table merge_ids ref_by_trainer_id split_byref split_ids
    split_selected_rows""",
    f"it manages the shards of a program transpiled for parameter servers; {_INSTEAD}",
)
refuse(
    "pull_box_sparse", "it needs Baidu's BoxPS library; use an ordinary sparse embedding instead"
)
refuse(
    "dgc_clip_by_norm dgc_momentum",
    "it needs deep gradient compression (DGC); use MomentumOptimizer instead",
)
refuse(
    "dequantize quantize requantize",
    "it serves oneDNN's int8 kernels, and runs only as part of a saved program",
)
refuse(
    "llm_int8_linear quant_linear weight_dequantize weight_only_linear weight_quantize",
    "its weights are quantised for one kind of GPU; use the model as it was before that",
)
refuse(
    "faster_tokenizer",
    "it reads text, and programs are fed only numbers; export the model without its tokenizer",
)
refuse("run_program", "it runs a program from dygraph; save that program and load it instead")
refuse(
    "lite_engine tensorrt_engine",
    "it holds part of a model, compiled by Paddle-Lite or TensorRT; use the model from before that",
)
