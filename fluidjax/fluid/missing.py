"""What a script gets when it asks for a name that a module here does not define."""

import difflib
import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from fluidjax.errors import UnsupportedError

_SERVERS = (
    "servers hold nothing here, and the trainers share the tables. Use layers.embedding with "
    "is_sparse=True, and DistributeTranspiler or the fleet of "
    "fluid.incubate.fleet.parameter_server.distribute_transpiler"
)
# Paths under `paddle`. Each stands for all that lies below it and is not defined.
_ADVICE = {
    _SERVERS: """
        fluid.transpiler fluid.incubate.fleet.parameter_server fluid.incubate.fleet.utils
        fluid.distribute_lookup_table
        fluid.distributed fluid.contrib.layers.sparse_embedding fluid.contrib.utils
        fluid.contrib.sparse_embedding fluid.contrib.convert_dist_to_sparse_program
        fluid.contrib.load_persistables_for_increment fluid.contrib.load_persistables_for_inference
        fluid.trainer_desc fluid.trainer_factory fluid.device_worker fluid.proto.trainer_desc_pb2
        fluid.layers.io.ListenAndServ fluid.layers.io.Send fluid.layers.io.Recv
    """,
    "a file system is reached by its path. Copy the files from HDFS, or mount it": """
        fluid.incubate.fleet.utils.hdfs fluid.contrib.utils.hdfs_utils fluid.contrib.HDFSClient
        fluid.contrib.multi_download fluid.contrib.multi_upload distributed.fs_wrapper
    """,
    "the trainers of a job are started by `fluidjax launch -n N SCRIPT`": """
        distributed.launch distributed.launch_ps distributed.spawn distributed.utils
        distributed.cloud_utils distributed.fleet.launch
    """,
    "custom C++ ops cannot be loaded. Write the op in JAX, and register it with @fluidjax.op": """
        fluid.load_op_library fluid.framework.load_op_library fluid.core.load_op_library sysconfig
        utils.cpp_extension
    """,
    "compression is not offered, though quantised models run. Quantise with Paddle, and load the "
    "result with fluidjax.load": """
        fluid.contrib.slim fluid.contrib.quantize fluid.contrib.QuantizeTranspiler
        fluid.contrib.Compressor static.quantization
    """,
    "use fluid.layers.BeamSearchDecoder and dynamic_decode": """
        fluid.contrib.decoder fluid.contrib.InitState fluid.contrib.StateCell
        fluid.contrib.TrainingDecoder fluid.contrib.BeamSearchDecoder
    """,
    "use fluid.cpu_places or cuda_places, and CompiledProgram.with_data_parallel": """
        fluid.layers.device
    """,
    "draw a program with fluid.framework.IrGraph, or with `fluidjax inspect --graph`": """
        fluid.net_drawer fluid.graphviz
    """,
    "build ops with Block.append_op, and run them with an Executor": """
        fluid.op fluid.default_scope_funcs fluid.core.Operator fluid.core.get_pass
    """,
    "fluid.profiler writes a trace that Perfetto opens as it is": """
        fluid.proto.profiler profiler utils.profiler fluid.dygraph.profiler
    """,
    "it is part of how Fluid works inside, and nothing needs it here": """
        check_import_scipy fluid.multiprocess_utils fluid.dataloader.dataloader_iter
        fluid.dygraph.math_op_patch fluid.dygraph.varbase_patch_methods
        fluid.data_feeder.DataToLoDTensorConverter fluid.layers.io.monkey_patch_reader_methods
        fluid.layers.control_flow.BlockGuard fluid.layers.nn.PyFuncRegistry
    """,
    "dygraph.prepare_context and dygraph.DataParallel do all of this": """
        fluid.core.NCCLParallelContext fluid.dygraph.parallel_helper
    """,
    "use dygraph.declarative or ProgramTranslator": """
        fluid.dygraph.dygraph_to_static
    """,
    "write a reader for this dataset: a function that yields samples": """
        dataset.mq2007 dataset.sentiment dataset.voc2012
    """,
    "fluid.contrib.mixed_precision.decorate does all of this": """
        fluid.contrib.mixed_precision.fp16_utils
    """,
    "it served the models of Paddle v2, which came before Fluid": """
        utils.image_util utils.plotcurve utils.preprocess_img utils.preprocess_util utils.show_pb
        utils.torch2paddle
    """,
    "of Paddle 2 there is only the common static-graph API, and fluid.layers has more. A model "
    "that Paddle 2 saved runs with paddle.inference or fluidjax.load": """
        amp autograd callbacks complex device distributed distribution fft framework hapi hub
        incubate io jit linalg metric nn onnx optimizer signal static tensor text utils vision
        DataParallel Model disable_static flops grad summary to_tensor
        fluid.ComplexVariable fluid.framework.ComplexVariable
    """,
}
_BY_PATH = {f"paddle.{path}": advice for advice, paths in _ADVICE.items() for path in paths.split()}

# What Fluid's modules import from one another, and scripts then import from any of them.
_PASSED_ON = {
    "": """
        core framework layers unique_name executor compiler io initializer regularizer clip backward
        Executor CompiledProgram ParamAttr WeightNormParamAttr DataFeeder append_backward
        global_scope scope_guard set_flags get_flags cpu_places cuda_places cuda_pinned_places
        device_guard InMemoryDataset ParallelExecutor
    """,
    ".framework": """
        Block Operator Parameter Program Variable OpProtoHolder convert_np_dtype_to_dtype_
        default_main_program default_startup_program in_dygraph_mode name_scope program_guard
        dtype_is_floating
    """,
    ".core": "VarDesc",
    ".clip": "GradientClipBase GradientClipByNorm append_gradient_clip_ops error_clip_callback",
    ".regularizer": "append_regularization_ops",
    ".dygraph": "BackwardStrategy Layer no_grad to_variable",
    ".dygraph.layer_object_helper": "LayerObjectHelper",
    ".dygraph.learning_rate_scheduler": "LearningRateDecay",
    ".log_helper": "get_logger",
    ".layer_helper": "LayerHelper",
    ".initializer": "Constant Initializer Normal NumpyArrayInitializer Xavier",
    ".argument_checks": "check_dtype check_type check_variable_and_dtype convert_dtype",
    ".layers": "collective control_flow detection nn ops tensor utils",
    ".layers.utils": """
        assert_same_structure convert_to_list is_sequence map_structure pack_sequence_as
    """,
    ".layers.layer_function_generator": "autodoc generate_layer_fn templatedoc",
    ".proto": "framework_pb2",
    ".wrapped_decorator": "signature_safe_contextmanager wrap_decorator",
}
_SOURCES = {name: source for source, names in _PASSED_ON.items() for name in names.split()}


class MissingName(UnsupportedError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


class MissingModule(UnsupportedError, ImportError):
    """Also an ImportError, so that a script's fallback works."""


def advice_on(path: str) -> str | None:
    """Why a dotted name is missing and what to use, if it is one that is missing on purpose."""
    while path and path not in _BY_PATH:
        path = path.rpartition(".")[0]
    return _BY_PATH.get(path)


def complaint(path: str) -> str:
    return f"fluidjax has no {path}: {advice_on(path) or 'it offers the API of Fluid 1.8'}."


def exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def explainer(module: str, known_as: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module, which imports what lies below it and explains what it lacks."""
    known_as = f"paddle.{known_as}" if known_as.startswith("fluid") else known_as

    def explain(name: str) -> Any:
        path, defined = f"{known_as}.{name}", vars(sys.modules[module])
        if name == "__path__" and advice_on(known_as):
            return []
        if not name.startswith("__"):
            if "__path__" in defined and exists(f"{module}.{name}"):
                return importlib.import_module(f"{module}.{name}")
            if (found := _passed_on(known_as, name)) is not None:
                return found
            if advice_on(path):
                return Refusal(path)
        public = [] if name[0] == "_" else [known for known in defined if known[0] != "_"]
        similar = difflib.get_close_matches(name, public, 1, 0.8)
        raise MissingName(complaint(path) + "".join(f" Did you mean {x}?" for x in similar))

    return explain


def _passed_on(known_as: str, name: str) -> Any:
    if not known_as.startswith("paddle.fluid."):
        return None
    source = _SOURCES.get(name, ".layers" if known_as.startswith("paddle.fluid.layers.") else None)
    if source is None:
        return None
    return vars(importlib.import_module(f"fluidjax.fluid{source}")).get(name)


class Refusal(types.ModuleType):
    """A module, class or function that can be imported and subclassed, but raises when used."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.__path__ = []

    def __getattr__(self, name: str) -> "Refusal":
        if name.startswith("__"):
            raise AttributeError(name)
        return Refusal(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(complaint(self.__name__))

    __iter__ = __len__ = __getitem__ = __enter__ = __exit__ = __float__ = __index__ = __call__

    def __bool__(self) -> bool:
        return True

    def __instancecheck__(self, instance: Any) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (type(self.__name__, (), {"__new__": self.__call__}),)
