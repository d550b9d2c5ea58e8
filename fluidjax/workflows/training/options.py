"""The choices that turn an inference model into a training program."""

import dataclasses
import enum
from collections.abc import Sequence

from fluidjax.errors import FluidError


class Loss(enum.StrEnum):
    CROSS_ENTROPY = "cross-entropy"
    BINARY_CROSS_ENTROPY = "binary-cross-entropy"
    MSE = "mse"
    MAE = "mae"


class Optimizer(enum.StrEnum):
    SGD = "sgd"
    MOMENTUM = "momentum"
    ADAM = "adam"
    ADAGRAD = "adagrad"
    RMSPROP = "rmsprop"


class Layers(enum.StrEnum):
    """What is trained with a new head."""

    HEAD = "head"
    ALL = "all"


@dataclasses.dataclass(frozen=True)
class FineTuneOptions:
    """Each field is the option of its name.

    Attributes:
        loss: A `Loss`, or the name of a variable that the program computes.
        target: The variable that a `Loss` compares with the labels.
        freeze: Patterns for the parameters to leave as they are.
        from_logits: Whether the target is logits or probabilities, if the program does not show.
    """

    loss: str | None = None
    target: str | None = None
    label: str = "label"
    optimizer: str | None = None
    weight_decay: float | None = None
    clip_norm: float | None = None
    freeze: Sequence[str] = ()
    from_logits: bool | None = None

    def __post_init__(self) -> None:
        if self.optimizer not in (None, *Optimizer):
            raise FluidError(f"the optimizer {self.optimizer!r} is none of {', '.join(Optimizer)}")

    def chosen(self) -> dict[str, object]:
        """The fields that differ from their defaults."""
        pairs = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in pairs if value != field.default}
