"""Whether ops run as they are called, or go into a program."""

import contextlib
from collections.abc import Iterator
from typing import Any

# The `dygraph.Tracer` that runs them, or None in static mode.
tracer: Any = None
# While dygraph code is being put in a program: what gives the `forward` for a layer to call.
converter: Any = None
# Whether the script has called `paddle.enable_static()`, as those for Paddle 2 do.
is_paddle_2 = False


@contextlib.contextmanager
def switched_to(new: Any) -> Iterator[None]:
    """Use another tracer for a while, or none. The one that is left first finishes its work."""
    global tracer
    previous = tracer
    if previous is not None:
        previous.finish()
    tracer = new
    try:
        yield
    finally:
        tracer = previous
        if new is not None:
            new.finish()
