"""The release of Paddle whose API this is."""

from fluidjax.fluid.framework.environment import version

full_version = version()
major, minor, patch = full_version.split(".")
rc, istaged, commit, with_mkl = "0", True, "fluidjax", "OFF"


def show() -> None:
    print(f"full_version: {full_version} (the API, as fluidjax offers it)")


def mkl() -> str:
    return with_mkl
