"""What libraries ask before they wrap a layer in `DataParallel`."""

from fluidjax.parallel import processes


def _is_data_parallel_mode() -> bool:
    return processes.job().size > 1


_is_parallel_ctx_initialized = _is_data_parallel_mode
