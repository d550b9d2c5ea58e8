"""Naming an option in a message the way that its reader gave it: as an argument, or as a flag."""

import contextvars

as_flags = contextvars.ContextVar("as_flags", default=False)


def option(name: str, value: object = None) -> str:
    """`option("keep", 2)` is `keep=2` in Python, and `--keep 2` on the command line."""
    if not as_flags.get():
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = "--fetch" if name == "fetches" else f"--{name.replace('_', '-')}"
    if value is False:
        return f"--no-{flag[2:]}"
    return flag if value is None or value is True else f"{flag} {value}"
