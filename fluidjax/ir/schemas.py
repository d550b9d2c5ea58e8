"""What Fluid 1.8.5 registers for each op: its slots, and its attributes' types and defaults.

An op must agree with this for Fluid to run it. `tools/extract_op_schemas.py` writes the table.
"""

import dataclasses
import functools
import importlib.resources
import json
from collections.abc import Mapping
from typing import Any, NamedTuple


class SlotSchema(NamedTuple):
    many: bool
    optional: bool


@dataclasses.dataclass(frozen=True)
class Schema:
    inputs: Mapping[str, SlotSchema]
    outputs: Mapping[str, SlotSchema]
    attribute_types: Mapping[str, int]
    defaults: Mapping[str, Any]


def _slots(text: str) -> dict[str, SlotSchema]:
    return {word.rstrip("*?"): SlotSchema("*" in word, "?" in word) for word in text.split()}


@functools.cache
def schemas() -> Mapping[str, Schema]:
    table = importlib.resources.files(__package__).joinpath("op_schemas.jsonl").read_text("utf-8")
    return {
        type: Schema(
            _slots(inputs),
            _slots(outputs),
            {name: facts[0] for name, facts in attributes.items()},
            {name: facts[1] for name, facts in attributes.items() if len(facts) > 1},
        )
        for type, inputs, outputs, attributes in map(json.loads, table.splitlines())
    }
