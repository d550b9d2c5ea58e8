"""Putting the values of a state dict into variables."""

import warnings
from collections.abc import Mapping
from typing import Any

from fluidjax.fluid.framework.errors import BuildError
from fluidjax.formats.files import listing
from fluidjax.formats.states import NAMES_KEY


class MissingKey(BuildError, RuntimeError):
    """A state dict has no value for some variable."""


def assign_all(variables: Mapping[str, Any], state: Mapping[str, Any], owner: str) -> None:
    """Set each variable from its key, or raise before any has changed."""
    if missing := [key for key in variables if key not in state]:
        raise MissingKey(
            f"{owner} needs {listing(map(repr, missing))}, but the state dict has "
            f"{listing(map(repr, state)) or 'nothing'}"
        )
    values = [variable._fitting(state[key]) for key, variable in variables.items()]
    for variable, value in zip(variables.values(), values, strict=True):
        variable._take(value)
    if unused := [key for key in state if key not in variables and key != NAMES_KEY]:
        warnings.warn(f"{owner} has no use for {listing(map(repr, unused))}", stacklevel=3)
