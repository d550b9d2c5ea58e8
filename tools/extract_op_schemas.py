"""Write the slots, attribute types and defaults that Fluid 1.8.5 registers for its ops.

Run it with a Python that has paddlepaddle==1.8.5:

    python tools/extract_op_schemas.py > fluidjax/ir/op_schemas.jsonl

Each line is `[type, inputs, outputs, attributes]`. A slot ends in `*` if it takes a list and in `?`
if it may be left out. An attribute is `[its type]`, or `[its type, its default]`.
"""

import json

import numpy as np
from paddle.fluid import core, framework

# Every op has these.
COMMON = {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device"}


def slots(protos):
    return " ".join(s.name + "*" * s.duplicable + "?" * s.dispensable for s in protos)


def shortest(value):
    """Spell a float32 with as few digits as identify it."""
    if isinstance(value, list):
        return [shortest(item) for item in value]
    return float(str(np.float32(value))) if isinstance(value, float) else value


for proto in sorted(framework.get_all_op_protos(), key=lambda proto: proto.type):
    defaults = core.get_op_attrs_default_value(proto.type.encode())
    attributes = {
        attr.name: [attr.type] + ([shortest(defaults[attr.name])] if attr.name in defaults else [])
        for attr in proto.attrs
        if attr.name not in COMMON
    }
    row = [proto.type, slots(proto.inputs), slots(proto.outputs), attributes]
    print(json.dumps(row, separators=(",", ":")))
