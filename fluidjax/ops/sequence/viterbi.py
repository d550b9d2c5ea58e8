"""Paddle 2's decoder for conditional random fields, on padded batches."""

import numpy as np

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op


@op(
    "viterbi_decode",
    inputs="Input Transition Length",
    outputs="Scores Path",
    host="the paths are as wide as the longest sequence",
)
def viterbi_decode(
    emission: np.ndarray,
    transition: np.ndarray,
    length: np.ndarray,
    *,
    include_bos_eos_tag: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """The score and the tags of each sequence's best path, which is padded with zeros.

    With `include_bos_eos_tag`, the last row of `transition` scores starting with each tag, and the
    row before it scores ending with it.
    """
    if emission.ndim != 3 or transition.shape != emission.shape[2:] * 2:
        raise ValueError("Input needs the shape [batch, steps, tags], and Transition [tags, tags]")
    if length.shape != emission.shape[:1]:
        raise ValueError(f"Length needs one number for each of {len(emission)} sequences")
    check_index(length, emission.shape[1] + 1, "the length")
    batch, tags = np.arange(len(length)), np.arange(len(transition))
    ongoing = np.arange(length.max(initial=0))[:, None] < length

    best, sources = emission[:, 0] + (transition[-1] if include_bos_eos_tag else 0), []
    for step in range(1, len(ongoing)):
        moves, goes_on = best[:, :, None] + transition, ongoing[step, :, None]
        sources.append(np.where(goes_on, moves.argmax(axis=1), tags))
        best = np.where(goes_on, moves.max(axis=1) + emission[:, step], best)
    if include_bos_eos_tag:
        best = np.where(length[:, None] > 0, best + transition[-2], best)

    path = [best.argmax(axis=1)]
    for source in reversed(sources):
        path.append(source[batch, path[-1]])
    return best.max(axis=1), np.where(ongoing, path[::-1], 0).T
