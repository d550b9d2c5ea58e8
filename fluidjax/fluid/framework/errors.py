"""Errors in building a program. Each is also the built-in error that Fluid raises."""

from fluidjax.bridge.shapes import users_line
from fluidjax.errors import FluidError


class _AtUsersLine(FluidError):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self._where = users_line()

    def __str__(self) -> str:
        return self._where + super().__str__()


class BuildError(_AtUsersLine, ValueError):
    """An argument has a value that a layer cannot take."""


class BuildTypeError(_AtUsersLine, TypeError):
    """An argument is of a type that a layer cannot take."""


class BuildIndexError(_AtUsersLine, IndexError):
    """A subscript does not fit a variable's shape."""
