"""The `.pdiparams.info` of `paddle.jit.save`, which alone says what of an export is trained."""

import dataclasses
import io
from pathlib import Path

from fluidjax.errors import FormatError
from fluidjax.formats.files import opened
from fluidjax.formats.unpickler import as_text, unpickle


@dataclasses.dataclass(frozen=True)
class VariableInfo:
    """The file's bytes. Inference has no use for them, so they are parsed only when needed."""

    name: str
    data: bytes = dataclasses.field(repr=False)

    @classmethod
    def read(cls, path: Path) -> "VariableInfo":
        with opened(path) as file:
            return cls(path.name, file.read())

    def frozen(self) -> set[str]:
        """The buffers, which have no `trainable`, and the weights that take no gradient."""
        try:
            return {
                as_text(name)
                for name, facts in unpickle(io.BytesIO(self.data), self.name).items()
                for flags in [{as_text(key): value for key, value in facts.items()}]
                if flags.get("stop_gradient") or not flags.get("trainable")
            }
        except (FormatError, AttributeError, TypeError, ValueError) as error:
            raise FormatError(
                f"cannot tell from {self.name} which weights are frozen: {error}. "
                "Copy it again, or delete it to treat none as frozen"
            ) from None
