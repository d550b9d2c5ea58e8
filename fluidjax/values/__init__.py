"""What flows between ops besides arrays, as pytrees."""

from fluidjax.values.ragged import Ragged
from fluidjax.values.sparse import SparseRows

__all__ = ["Ragged", "SparseRows"]
