"""Loggers as Fluid's scripts make them."""

import logging


def get_logger(name: str, level: int, fmt: str | None = None) -> logging.Logger:
    """A logger that writes to stderr by itself, rather than through the root logger."""
    logger, handler = logging.getLogger(name), logging.StreamHandler()
    handler.setFormatter(logging.Formatter(fmt))
    logger.setLevel(level)
    logger.handlers, logger.propagate = logger.handlers or [handler], False
    return logger
