from tests.cli.conftest import fluidjax  # noqa: F401
