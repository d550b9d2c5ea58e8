import pytest

from fluidjax.native import machine


@pytest.fixture(autouse=True)
def needs_kernels():
    if not machine.vectors():
        pytest.skip("this machine has no kernels")
