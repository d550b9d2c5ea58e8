"""What scripts ask about the Paddle that runs them."""

import os
import re

from fluidjax.errors import FluidError
from fluidjax.fluid import mode
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.runtime.places import cuda_place_count

# Scripts of Paddle 2.0 to 2.4 check the version, so `fluidjax exec --paddle-version` can say it.
CLAIMED_VERSION = "FLUIDJAX_PADDLE_VERSION"


def version() -> str:
    return os.environ.get(CLAIMED_VERSION) or "1.8.5"


def in_dygraph_mode() -> bool:
    """Whether ops run as they are called."""
    return mode.tracer is not None


def is_compiled_with_cuda() -> bool:
    """Whether JAX sees a GPU, or the CPU stands in for one."""
    return cuda_place_count() > 0


def _parsed(version: str) -> list[int]:
    if not isinstance(version, str):
        raise BuildTypeError(f"a version is a string such as '1.6.0', not {version!r}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise BuildError(f"a version looks like '1.6.0', not {version!r}")
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless the version that scripts are told lies between these."""
    newest = _parsed(version() if max_version is None else max_version)
    if not _parsed(min_version) <= _parsed(version()) <= newest:
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise FluidError(
            f"the script needs Paddle {wanted}, but fluidjax has the API of {version()}. "
            "`fluidjax exec --paddle-version` tells it another"
        )
