"""The op that carries an outer op's inputs into a branch that trains. No program holds it."""

from typing import Any

from fluidjax.ops.registry import op


@op("rename", inputs="@Value?", folds=True, internal=True)
def rename(value: Any) -> Any:
    """Hand a value to a branch under another name. Unlike `assign`, it may have none yet."""
    return value
