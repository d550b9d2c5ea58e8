"""Which model a predictor runs, and where."""

import dataclasses
import enum
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fluidjax.errors import FluidError
from fluidjax.formats.models import SavedModel, read_model
from fluidjax.runtime.places import CPUPlace, CUDAPlace


class Precision(enum.IntEnum):
    """What TensorRT would compute in."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class PassBuilder:
    """Paddle's graph passes, of which none runs: XLA optimises the program."""

    def all_passes(self) -> list[str]:
        return []

    def delete_pass(self, *args: Any) -> None:
        pass

    append_pass = insert_pass = set_passes = turn_on_debug = delete_pass


def _setter(key: str, *fixed: Any) -> Callable[..., None]:
    """A method that stores `fixed`, or else its argument, which is True by default."""

    def method(self: Any, *args: Any, **kwargs: Any) -> None:
        self._settings[key] = (*fixed, *args, *kwargs.values(), True)[0]

    return method


def _getter(key: str, default: Any) -> Callable[[Any], Any]:
    return lambda self: self._settings.get(key, default)


def _setting(key: str, default: Any, *fixed: Any) -> tuple[Any, Any]:
    return _setter(key, *fixed), _getter(key, default)


def _ignored(self: Any, *args: Any, **kwargs: Any) -> None:
    """Tunes an engine that XLA replaces."""


class AnalysisConfig:
    """Made from a folder, from a program's file and its parameters' file, or from another config.

    Switches for MKL-DNN, TensorRT, passes and memory are remembered, and change nothing, except
    that `enable_mkldnn_bfloat16` narrows the products.
    """

    Precision = Precision
    Float32, Int8, Half, Bfloat16 = Precision

    def __init__(self, *model: Any) -> None:
        self._settings: dict[str, Any] = {}
        if model and isinstance(model[0], AnalysisConfig):
            self._settings |= model[0]._settings
        elif model:
            self.set_model(*model)

    def set_model(self, model: Any, params: Any = None) -> None:
        paths = {"folder": model} if params is None else {"program": model, "params": params}
        self._settings |= dict.fromkeys(("folder", "program", "params", "buffers"), "")
        self._settings |= {key: os.fspath(path) for key, path in paths.items()}

    def set_model_buffer(
        self, program: bytes, program_size: int, params: bytes, params_size: int
    ) -> None:
        self._settings["buffers"] = program[:program_size], params[:params_size]

    def model_from_memory(self) -> bool:
        return bool(self._settings.get("buffers"))

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int = 0, device_id: int = 0, precision_mode: Any = None
    ) -> None:
        self._settings |= {"gpu": True, "device": device_id, "pool": memory_pool_init_size_mb}

    def pass_builder(self) -> PassBuilder:
        return PassBuilder()

    def to_native_config(self) -> "NativeConfig":
        model = self.model_dir(), self.prog_file(), self.params_file()
        config = NativeConfig(*model, self.use_gpu(), self.gpu_device_id())
        config.specify_input_name = self.specify_input_name()
        return config

    def summary(self) -> str:
        return "\n".join(f"{key}: {x}" for key, x in self._settings.items() if key != "buffers")

    model_dir = _getter("folder", "")
    gpu_device_id, memory_pool_init_size_mb = _getter("device", 0), _getter("pool", 100)
    set_prog_file, prog_file = _setting("program", "")
    set_params_file, params_file = _setting("params", "")
    disable_gpu, use_gpu = _setting("gpu", False, False)
    switch_specify_input_names, specify_input_name = _setting("by_name", False)
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _setting("feed_ops", True)
    switch_ir_optim, ir_optim = _setting("passes", True)
    set_cpu_math_library_num_threads, cpu_math_library_num_threads = _setting("threads", 1)
    disable_glog_info, glog_info_disabled = _setting("quiet", False, True)
    enable_mkldnn, mkldnn_enabled = _setting("mkldnn", False, True)
    enable_mkldnn_bfloat16, mkldnn_bfloat16_enabled = _setting("bfloat16", False, True)
    disable_mkldnn = _setter("mkldnn", False)
    enable_tensorrt_engine, tensorrt_engine_enabled = _setting("tensorrt", False, True)
    enable_lite_engine, lite_engine_enabled = _setting("lite", False, True)

    delete_pass = switch_ir_debug = enable_memory_optim = enable_profile = _ignored
    set_optim_cache_dir = enable_new_executor = disable_onnxruntime = _ignored
    set_mkldnn_op = set_mkldnn_cache_capacity = _ignored
    disable_mkldnn_fc_passes = exp_disable_tensorrt_ops = set_trt_dynamic_shape_info = _ignored
    collect_shape_range_info = enable_tuned_tensorrt_dynamic_shape = _ignored

    def _threads(self) -> int | None:
        """Paddle takes one unless it is told; we take all."""
        return max(self._settings["threads"], 1) if "threads" in self._settings else None

    def _place(self) -> CPUPlace | CUDAPlace:
        return CUDAPlace(self.gpu_device_id()) if self.use_gpu() else CPUPlace()

    def _precision(self) -> str | None:
        return "bfloat16" if self.mkldnn_bfloat16_enabled() else None

    def _read(self) -> SavedModel:
        if self.model_from_memory():
            with tempfile.TemporaryDirectory() as folder:
                for name, data in zip(("model", "params"), self._settings["buffers"], strict=True):
                    Path(folder, name).write_bytes(data)
                return read_model(folder, "model", "params")
        if not (path := self.model_dir() or self.prog_file()):
            raise FluidError("the config names no model: call set_model")
        params = self.params_file()
        return read_model(path, None, os.path.abspath(params) if params else None)


@dataclasses.dataclass
class NativeConfig:
    """The older config, whose settings are attributes."""

    model_dir: str = ""
    prog_file: str = ""
    param_file: str = ""
    use_gpu: bool = False
    device: int = 0
    fraction_of_gpu_memory: float = -1.0
    specify_input_name: bool = False

    _threads: int | None = dataclasses.field(default=None, init=False)

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        self._threads = count

    def _as_analysis(self) -> AnalysisConfig:
        model = [self.model_dir] if self.model_dir else [self.prog_file, self.param_file]
        config = AnalysisConfig(*model)
        if self._threads is not None:
            config.set_cpu_math_library_num_threads(self._threads)
        config.switch_specify_input_names(self.specify_input_name)
        if self.use_gpu:
            config.enable_use_gpu(device_id=self.device)
        return config
