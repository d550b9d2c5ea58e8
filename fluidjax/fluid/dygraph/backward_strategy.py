"""An option of `backward`."""

__all__ = ["BackwardStrategy"]


class BackwardStrategy:
    """Has no effect: the parts of a gradient are always added in the reverse order of their ops."""

    sort_sum_gradient = False
