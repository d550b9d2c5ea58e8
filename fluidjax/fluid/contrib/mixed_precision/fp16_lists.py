"""Which ops mixed precision narrows."""

from collections.abc import Iterable

from fluidjax.fluid.framework import Operator
from fluidjax.ops.registry import definitions


class AutoMixedPrecisionLists:
    """The ops of `white_list`, by default all products, run in bfloat16. No other op does.

    Args:
        custom_black_varnames: An op that reads or writes one of these stays in float32.
    """

    def __init__(
        self,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        custom_black_varnames: Iterable[str] | None = None,
    ) -> None:
        white, self.black_list = set(custom_white_list or ()), set(custom_black_list or ())
        if both := white & self.black_list:
            raise ValueError(f"{min(both)!r} is in both the white list and the black list")
        products = {type for type, op in definitions().items() if op.traits.product}
        self.white_list = (products | white) - self.black_list
        self.gray_list, self.black_varnames = set[str](), set(custom_black_varnames or ())

    def narrows(self, op: Operator) -> bool:
        is_listed = op.type in self.white_list and op.type not in self.black_list
        return is_listed and self.black_varnames.isdisjoint(
            op.input_arg_names + op.output_arg_names
        )
