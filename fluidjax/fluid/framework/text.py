"""Messages as Fluid prints them: protobuf's text format, with names for the numbers of types."""

import re
from typing import Any

from fluidjax.fluid.framework.enums import VarType
from fluidjax.formats.attributes import AttrType

_NUMBERED = re.compile(r"^( *)(type|data_type): (\d+)$")


def to_text(proto: Any) -> str:
    lines, enclosing = [], []
    for line in str(proto).splitlines():
        if line.endswith("{"):
            enclosing.append(line.split()[0])
        elif line.strip() == "}":
            enclosing.pop()
        elif match := _NUMBERED.match(line):
            names = {m.value: m.name for m in (AttrType if enclosing[-1] == "attrs" else VarType)}
            line = f"{match[1]}{match[2]}: {names.get(int(match[3]), match[3])}"
        lines.append(line + "\n")
    return "".join(lines)
