"""How a multi-device graph is built and run."""

import dataclasses
import enum
from typing import ClassVar


class _Reduce(enum.IntEnum):
    """Whether each device holds all the optimizer's state, or a shard of it."""

    AllReduce = 0
    Reduce = 1


class _GradientScale(enum.IntEnum):
    """What the loss's gradient starts as on each device: 1/n, 1, or a fed `<loss>@GRAD`."""

    CoeffNumDevice = 0
    One = 1
    Customized = 2


@dataclasses.dataclass(slots=True)
class BuildStrategy:
    """The choices of the multi-device graph builder.

    Attributes:
        sync_batch_norm: Whether batch norm pools its statistics over all devices.
        fuse_all_reduce_ops: Whether dense gradients are packed into one collective.
        debug_graphviz_path: If set, the prefix of the Graphviz files that show the graph.
    """

    ReduceStrategy: ClassVar = _Reduce
    GradientScaleStrategy: ClassVar = _GradientScale

    reduce_strategy: _Reduce = _Reduce.AllReduce
    gradient_scale_strategy: _GradientScale = _GradientScale.CoeffNumDevice
    sync_batch_norm: bool = False
    fuse_all_reduce_ops: bool | None = True
    debug_graphviz_path: str = ""

    # The environment describes the job. A number of trainers that contradicts it is an error.
    num_trainers: int = 1
    trainer_id: int = 0
    trainers_endpoints: list[str] = dataclasses.field(default_factory=list)

    # Every step is synchronous, whatever these say.
    async_mode: bool = False
    is_distribution: bool = False

    # XLA decides all the rest for itself.
    allow_cuda_graph_capture: bool = False
    cache_runtime_context: bool = False
    enable_addto: bool = False
    enable_auto_fusion: bool = False
    enable_backward_optimizer_op_deps: bool = True
    enable_inplace: bool = True
    enable_sequential_execution: bool = False
    fix_op_run_order: bool = False
    fuse_all_optimizer_ops: bool | None = False
    fuse_bn_act_ops: bool = False
    fuse_bn_add_act_ops: bool = True
    fuse_broadcast_ops: bool | None = True
    fuse_elewise_add_act_ops: bool = False
    fuse_gemm_epilogue: bool = False
    fuse_relu_depthwise_conv: bool = False
    hierarchical_allreduce_inter_nranks: int = 0
    memory_optimize: bool | None = None
    mkldnn_enabled_op_types: set[str] = dataclasses.field(default_factory=set)
    nccl_comm_num: int = 1
    remove_unnecessary_lock: bool = True
    use_hierarchical_allreduce: bool = False


@dataclasses.dataclass(slots=True)
class ExecutionStrategy:
    """Settings of Fluid's op scheduler. None has any effect: XLA schedules the step."""

    allow_op_delay: bool = False
    num_iteration_per_drop_scope: int = 100
    num_iteration_per_run: int = 1
    num_threads: int = 0
    use_cuda: bool = True
    use_experimental_executor: bool = True
    use_thread_barrier: bool = False
