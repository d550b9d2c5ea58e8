"""What an op declares for the passes, the parallel builder, the converters and the commands."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from fluidjax.ops.specs import OpSignature, OutputSpecs

# A fact about all of an op's calls, or a function of the attributes, given as keywords.
Condition: TypeAlias = bool | Callable[..., bool]


@dataclasses.dataclass(frozen=True)
class ChannelsLast:
    """Declares that the op works on NHWC images as well as on NCHW ones.

    Attributes:
        images: The slots that hold images. By default the first input and the first output.
        attribute: The attribute that names the layout, if there is one.
        axis: The attribute that counts axes, if there is one.
        broadcast: Whether the second input is laid against the first from `axis` on.
        preferred: Whether NHWC is worth converting to. Otherwise the op only follows its input.
    """

    images: str = ""
    attribute: str = ""
    axis: str = ""
    broadcast: bool = False
    preferred: bool = False
    when: Condition = True


POINTWISE = ChannelsLast()


@dataclasses.dataclass(frozen=True)
class Product:
    """Names the inputs that the op multiplies as matrices, which mixed precision narrows."""

    factors: str
    when: Condition = True


@dataclasses.dataclass(frozen=True)
class Indices:
    """Integers that index an axis of another input, less its `reserved` last entries."""

    of: str
    axis: int = 0
    reserved: int = 0


Contents: TypeAlias = Indices | Literal["lengths", "image_size", "beams", "shape"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """Further keywords of `op`, which docs/adding-an-op.md explains."""

    # Attributes that the function does not take, each with the one value for which it is right
    assumes: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    # Building a program
    shape: Callable[[OpSignature], OutputSpecs] | None = None  # where tracing cannot tell
    gradient: bool | None = None  # True if Fluid has none but JAX does; False to refuse one
    sparse_grad: str = ""  # of a gradient op: the output that `is_sparse` makes sparse rows

    # State
    statistics: str = ""  # inputs that are measured, rather than learnt by descent
    frozen: Condition = False  # whether it writes its statistics back as they were
    calibrated: bool = False  # whether it stays in test mode while the model is fine-tuned
    reads_output: str = ""  # the output whose earlier value arrives as the input `@Previous`
    overwrites: str = ""  # an input that it updates, as the output `@Overwritten`
    unchanged: str = ""  # outputs that name an input, and leave it as it is
    shares_memory: bool = False  # whether in Fluid a write to one output shows in another
    creates_state: bool = False  # whether an input that it overwrites may be absent at first

    # Passes and devices
    layout: ChannelsLast | None = None
    product: Product | None = None
    pools_batch: Condition = False  # whether it reduces over the rows of all of `axis_name`
    varies: str = ""  # a number that may be an array, so that ops which differ in it share a trace
    accumulators: str = ""  # of an elementwise optimizer: the inputs that may be sharded

    # Converters and commands
    trust: str = ""  # what it does that a program from a file must be trusted to do
    contents: Mapping[str, Contents] = dataclasses.field(default_factory=dict)  # for samples
    copies: bool = False  # whether it is the identity while its attributes have their defaults
    measures: bool = False  # whether its result is known while tracing, whatever its input
    calls_back: bool = False  # whether compiled code calls Python
    needs_x64: bool = False  # whether its result is wrong in 32 bits
    wraps: str = ""  # the input whose integers it maps into a range, however large they are
    internal: bool = False  # whether only passes write it, and no program holds it
