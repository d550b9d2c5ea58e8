"""Names such as `fc_0`, from one counter per key. Checkpoints depend on them."""

import collections
import contextlib
from collections.abc import Callable, Iterator

from fluidjax.fluid import mode

__all__ = ["generate", "guard", "switch"]


class UniqueNameGenerator:
    """Turns a key into `<prefix><key>_<how often the key was used before>`."""

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = prefix or ""
        self.ids: collections.Counter[str] = collections.Counter()

    def __call__(self, key: str) -> str:
        self.ids[key] += 1
        return f"{self.prefix}{key}_{self.ids[key] - 1}"


generator: Callable[[str], str] = UniqueNameGenerator()
# In dygraph mode a name cannot share a parameter, so none may be given twice.
parameter_names: set[str] = set()


def generate(key: str) -> str:
    """The next name for `key`."""
    return generator(key)


def generate_with_ignorable_key(key: str) -> str:
    """A name for a temporary. In dygraph mode, a counter for each key would grow for ever."""
    return generator("tmp" if mode.tracer else key)


def switch(
    new_generator: Callable[[str], str] | None = None, new_para_name_checker: set[str] | None = None
) -> tuple[Callable[[str], str], set[str]]:
    """Start counting afresh, or with another generator. Returns the arguments that undo this."""
    global generator, parameter_names
    previous = generator, parameter_names
    generator = new_generator or UniqueNameGenerator()
    parameter_names = set() if new_para_name_checker is None else new_para_name_checker
    return previous


@contextlib.contextmanager
def guard(new_generator: Callable[[str], str] | str | bytes | None = None) -> Iterator[None]:
    """Count afresh for a while. A string is put before every name."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    if isinstance(new_generator, str):
        new_generator = UniqueNameGenerator(new_generator)
    previous = switch(new_generator)
    try:
        yield
    finally:
        switch(*previous)
