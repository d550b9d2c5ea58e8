"""Write fluidjax/ir/backward/grad_op_makers.txt: the slots of gradient ops, as Paddle has them.

    FLUID_1_8_5/bin/python tools/extract_grad_op_makers.py
    PADDLE_2_6_2/bin/python tools/extract_grad_op_makers.py

The first run starts the table, and the second adds the ops that only Paddle 2 has. An op whose
gradient is not one op with fixed slots is marked `?`, and gets a rule or the generic gradient
op in grad_op_makers.py. Ops that docs/operators.md does not list as supported are left out.
"""

import os
import signal
import sys
from pathlib import Path

import paddle

IS_PADDLE_2 = not paddle.__version__.startswith("1.")
if IS_PADDLE_2:
    from paddle.base import core, framework
else:
    from paddle.fluid import core, framework

ROOT = Path(__file__).parent.parent
TABLE = ROOT / "fluidjax" / "ir" / "backward" / "grad_op_makers.txt"
HEADER = """\
# Made by tools/extract_grad_op_makers.py from Fluid 1.8.5, then Paddle 2.6.2. Do not edit.
# op: gradient op, its inputs -> its outputs. `A=B` fills the slot A from the op's slot B.
# `!` means that the op's attributes are not passed on, `-` that the op has no gradient.
"""
BOOLEAN = 6


def build(proto, flipped=None):
    """An op whose variables are named after its slots."""
    block = framework.Program().global_block()
    op = block.desc.append_op()
    op.set_type(proto.type)
    for slots, connect in (proto.inputs, op.set_input), (proto.outputs, op.set_output):
        for slot in slots:
            block.create_var(name=slot.name, shape=[2, 2], dtype="float32")
            connect(slot.name, [slot.name])
    blanks = {0: 1, 1: 1.0, 2: "", 3: [1], 4: [1.0], 5: [""], 6: False, 9: 1, 11: [1]}
    defaults = core.get_op_attrs_default_value(proto.type.encode())
    for attr in proto.attrs:
        value = defaults.get(attr.name, blanks.get(attr.type))
        if isinstance(value, (bool, int, float, str, list)) and not attr.name.startswith("op_"):
            op._set_attr(attr.name, not value if attr.name == flipped else value)
    return block, op


def describe(block, op):
    """The op's gradient, as a line of the table."""

    def slots(names, read):
        filled = [(name, read(name)[0]) for name in sorted(names) if read(name)]
        return [name if name == source else f"{name}={source}" for name, source in filled]

    gradients, _ = core.get_grad_op_desc(op, set(), [])
    if len(gradients) != 1:
        return "?" if gradients else "-"
    (gradient,) = gradients
    given = {name: op.attr(name) for name in op.attr_names()}
    taken = {name: gradient.attr(name) for name in gradient.attr_names()}
    if any(given.get(n) != value for n, value in taken.items() if not n.startswith("op_")):
        return "?"
    inputs = slots(gradient.input_names(), gradient.input)
    outputs = slots(gradient.output_names(), gradient.output)
    mark = "!" if given and not given.keys() & taken.keys() else ""
    return " ".join([gradient.type() + mark, *inputs, "->", *outputs])


def row(proto):
    if not core.has_non_empty_grad_op_maker(proto.type):
        return "-"
    switches = [attr.name for attr in proto.attrs if attr.type == BOOLEAN]
    flips = [None, *(name for name in switches if name not in ("is_test", "use_mkldnn"))]
    variants = {describe(*build(proto, flipped)) for flipped in flips}
    return variants.pop() if len(variants) == 1 else "?"


def second_row(proto):
    """The gradient of the op's gradient op, whose variables are renamed after its own slots."""
    block, op = build(proto)
    (first,), _ = core.get_grad_op_desc(op, set(), [])
    if first.type() != proto.type + "_grad" or not core.has_non_empty_grad_op_maker(first.type()):
        return ""
    gradient = block.desc.append_op()
    gradient.copy_from(first)
    for slot in first.input_names():
        gradient.set_input(slot, [slot])
    for slot in first.output_names():
        gradient.set_output(slot, [slot])
    return describe(block, gradient)


def in_child(function, proto):
    """Paddle crashes or hangs on some ops that are not wired as it expects."""
    reading, writing = os.pipe()
    if os.fork() == 0:
        for crash in signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE:
            signal.signal(crash, signal.SIG_DFL)
        signal.alarm(3)
        try:
            os.write(writing, function(proto).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        line = pipe.read()
    os.wait()
    return line


def main():
    lines = TABLE.read_text().splitlines()[HEADER.count("\n") :] if IS_PADDLE_2 else []
    table = dict(line.split(": ") for line in lines)
    page = (ROOT / "docs" / "operators.md").read_text().partition("## Refused")[0]
    for proto in framework.get_all_op_protos():
        if f"\n| `{proto.type}` |" not in page:
            continue
        if proto.type not in table:
            table[proto.type] = in_child(row, proto) or "?"
        if not IS_PADDLE_2 and table[proto.type][0] not in "-?":
            second = in_child(second_row, proto)
            if second:
                table[proto.type + "_grad"] = second
    TABLE.write_text(HEADER + "".join(f"{op}: {line}\n" for op, line in sorted(table.items())))
    print(f"{len(table)} ops are in {TABLE}", file=sys.stderr)


if __name__ == "__main__":
    main()
