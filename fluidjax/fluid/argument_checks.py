"""The checks that users' own layers borrow from `fluid.data_feeder`."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework.enums import numpy_dtype
from fluidjax.fluid.framework.errors import BuildTypeError
from fluidjax.fluid.framework.variable import Variable

__all__ = ["check_dtype", "check_type", "check_variable_and_dtype", "convert_dtype"]


def convert_dtype(dtype: Any) -> str:
    """NumPy's name for an element type."""
    return numpy_dtype(dtype).name


def check_type(
    input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = ""
) -> None:
    if not isinstance(input, expected_type):
        complaint = f"the {input_name} of {op_name} must be {expected_type}, not {type(input)}"
        raise BuildTypeError(f"{complaint}. {extra_message}".strip())


def check_dtype(
    input_dtype: Any,
    input_name: str,
    expected_dtype: Sequence[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    if (name := convert_dtype(input_dtype)) not in expected_dtype:
        complaint = f"the {input_name} of {op_name} must hold one of {expected_dtype}, not {name}"
        raise BuildTypeError(f"{complaint}. {extra_message}".strip())


def check_variable_and_dtype(
    input: Any,
    input_name: str,
    expected_dtype: Sequence[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    check_type(input, input_name, Variable, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
