"""`--to onnx`: the model's symbolic trace, lowered primitive by primitive to standard operators."""

from fluidjax.errors import FluidError, UnsupportedError
from fluidjax_converters.onnx_model.broadcasting import Broadcasts
from fluidjax_converters.onnx_model.files import write
from fluidjax_converters.onnx_model.graph import OPSET
from fluidjax_converters.onnx_model.interface import inputs_of
from fluidjax_converters.onnx_model.sizes import ladders, other_sizes
from fluidjax_converters.onnx_model.translation import Translation, evident_obstacles, translate
from fluidjax_converters.samples import Shapes
from fluidjax_converters.signatures import Signature, candidates, most_general
from fluidjax_converters.sources import Feed, Source

__all__ = ["export", "notes", "obstacles", "other_sizes", "write"]


def obstacles(source: Source) -> list[tuple[str, str]]:
    """If some op is evidently beyond ONNX, all that are: their types, with the reasons."""
    evident = [each for op in source.computation.ops for each in evident_obstacles(op)]
    if not evident:
        return []
    signature = next(candidates(source, {}, {}))[0]
    try:
        return list(translate(source, signature, Broadcasts(), survey=True).obstacles)
    except (FluidError, NotImplementedError):
        return evident


def export(source: Source, shapes: Shapes, sample: Feed) -> Translation:
    """The model with as many dimensions left open as can be, or else with its obstacles.

    Args:
        shapes: The sizes at which to fix the dimensions that cannot be open.
        sample: Inputs that the model has to accept.
    """
    tried = []

    def attempt(signature: Signature) -> Translation | None:
        tried.append(signature)
        freely = Broadcasts(widens=True)
        found = translated(signature, freely)
        return translated(signature, Broadcasts()) if freely.widened and not found else found

    def translated(signature: Signature, broadcasts: Broadcasts) -> Translation | None:
        try:
            translation = translate(source, signature, broadcasts)
        except FluidError:
            return None
        except NotImplementedError as error:
            raise UnsupportedError(str(error)) from None
        return None if translation.obstacles else translation

    if translation := most_general(ladders(source, shapes, sample), attempt):
        return translation
    # A failure at sizes such as `32*size2` would only puzzle whoever reads it.
    plain = [signature for signature in tried if "*" not in str(signature.dims)]
    return translate(source, plain[-1], Broadcasts(), survey=True)


def notes(source: Source, translation: Translation) -> list[str]:
    """What the model's user must know."""
    signature, fetches = translation.signature, len(source.fetch_names)
    lines = [f"{x.name!r} takes [{', '.join(x.dims)}]" for x in inputs_of(source, signature)]
    lines += [f"It needs {constraint}" for constraint in signature.constraints]
    if offsets := [repr(y.name) for y in translation.graph.output[fetches:]]:
        lines.append(f"After the fetches it returns their offsets: {', '.join(offsets)}")
    if squeezed := ", ".join(map(repr, translation.squeezed)):
        lines.append(f"An axis of size 1 is dropped from {squeezed}, which ONNX cannot declare")
    return [*lines, f"It uses the standard operators of opset {OPSET}"]
