"""The kinds of `fleet`."""

import enum


class Mode(enum.IntEnum):
    TRANSPILER = 1
    PSLIB = 2
    COLLECTIVE = 3
