"""Inputs on which to compare a model with its conversion."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FeedError, OpError
from fluidjax.samples import sample_feed
from fluidjax.values import Ragged
from fluidjax_converters.comparison import Value
from fluidjax_converters.sources import Feed, Source

Shapes = Mapping[str, Sequence[int]]
Sample = tuple[dict[str, Any], list[Value]]


def shape_of(value: Any) -> tuple[int, ...]:
    return np.shape(value.values if isinstance(value, Ragged) else value)


def completed(source: Source, given: Feed, shapes: Shapes, batch_size: int = 2) -> dict[str, Any]:
    """A feed, with generated values for the inputs that are not given."""
    given, names = source.converted(given), list(source.expected)
    source.ragged_feeds |= {name for name, value in given.items() if isinstance(value, Ragged)}
    return source.converted(
        sample_feed(source.program, names, given=given, shapes=shapes, batch_size=batch_size)
    )


def run_sample(
    source: Source, given: Feed, shapes: Shapes, batch_size: int | None = None
) -> Sample:
    """A completed feed, and the source's results for it.

    By default the batch is 2, or else 1: many exports take no more, though they leave it open.
    """
    if batch_size is None:
        with contextlib.suppress(FeedError):
            return run_sample(source, given, shapes, 2)
        batch_size = 1
    feed = completed(source, given, shapes, batch_size)
    try:
        return feed, source.run(feed)
    except OpError as error:
        if generated := [f"{n} {list(shape_of(x))}" for n, x in feed.items() if n not in given]:
            raise FeedError(
                f"the source does not run on generated inputs ({', '.join(generated)}): {error}\n"
                "Give real ones with --input, or their sizes with --input-shape"
            ) from None
        raise
