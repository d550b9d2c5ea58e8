"""The errors that fluidjax raises on purpose."""


class FluidError(Exception):
    """Base of every error raised on purpose. The message names the file, op or variable."""


class FormatError(FluidError):
    """A file is missing, damaged, or not what it should be."""


class FeedError(FluidError):
    """A fed value does not suit the program."""


class UnsupportedError(FluidError):
    """A program asks for something that fluidjax does not do."""


class OpError(FluidError):
    """An op could not run on its inputs."""
