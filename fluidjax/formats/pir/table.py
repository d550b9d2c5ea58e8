"""The ops of operands.txt and deployed.txt, each of which is one Fluid op under other names."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidjax.formats.pir.builder import Builder, Operand, Setting, Untranslatable, Value
from fluidjax.formats.pir.syntax import TensorType, Type


@dataclasses.dataclass(frozen=True)
class Row:
    """One op of the table, in the words that its heading explains."""

    type: str
    operands: Sequence[str]
    results: Sequence[str]
    attributes: Sequence[str]

    def __call__(
        self,
        builder: Builder,
        operands: Sequence[Operand],
        attributes: Mapping[str, Any],
        types: Sequence[Type],
    ) -> list[Operand]:
        if len(operands) != len(self.operands) or len(types) > len(self.results):
            raise Untranslatable(f"it has {len(operands)} operands and {len(types)} results")
        pairs = zip(self.operands, operands, strict=True)
        given = dict(_input(word, operand) for word, operand in pairs if word != "_")
        given |= self._attributes(attributes)
        outputs: dict[str, Operand] = {}
        for index, word in enumerate(self.results):
            slot, _, overwritten = word.rstrip("*").partition("=")
            type = types[index] if index < len(types) else TensorType()
            if overwritten:
                outputs[slot] = operands[self.operands.index(overwritten)]
            elif isinstance(type, list) != word.endswith("*"):
                raise ValueError(f"result {index} is not of the right kind")
            elif isinstance(type, list):
                outputs[slot] = [builder.variable(member) for member in type]
            else:
                outputs[slot] = builder.variable(type)
        builder.emit(self.type, given, outputs)
        return list(outputs.values())

    def _attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        unread, renamed = dict(attributes), {}
        for word in self.attributes:
            if word.startswith("-"):
                unread.pop(word[1:], None)
            elif word.startswith("+"):
                name, _, text = word[1:].partition("=")
                renamed[name] = json.loads(text)
            elif "==" in word:
                name, _, text = word.partition("==")
                if (value := unread.pop(name, json.loads(text))) != json.loads(text):
                    raise Untranslatable(f"{name} is {value!r}, and only {text} is supported")
            elif word.endswith("?"):
                renamed[word[:-1]] = unread.pop(word[:-1], None) or None
            else:
                name, _, new_name = word.partition(">")
                renamed[new_name or name] = unread.pop(name, None)
        refuse_unread(unread)
        return renamed


def refuse_unread(attributes: Mapping[str, Any]) -> None:
    if attributes:
        raise Untranslatable(f"its attribute {', '.join(attributes)} is not supported")


def _input(word: str, operand: Operand) -> tuple[str, Operand | Setting]:
    name, is_setting, slots = word.partition("=")
    if is_setting:
        tensor = next((slot for slot in slots.split(",") if not slot.endswith("*")), "")
        scalars = next((slot[:-1] for slot in slots.split(",") if slot.endswith("*")), "")
        return name.strip("[]"), Setting(operand, tensor, scalars, name.startswith("["))
    if isinstance(operand, Value if name.endswith("*") else list) and name != "SizeTensor*":
        raise Untranslatable(f"its input {name.rstrip('*')} is not of the kind that Fluid's takes")
    return name.rstrip("*"), operand or None


@functools.cache
def rows() -> Mapping[str, Row]:
    table = {}
    files = (Path(__file__).with_name(name) for name in ("operands.txt", "deployed.txt"))
    for line in "".join(file.read_text("utf-8") for file in files).splitlines():
        if line and not line.startswith("#"):
            kinds, shared, *columns = (column.split() for column in line.split("|"))
            for kind, _, own in (word.partition(">") for word in kinds):
                table[kind] = Row(own or "".join(shared) or kind, *columns)
    return table
