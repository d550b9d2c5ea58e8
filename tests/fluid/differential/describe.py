"""Programs and signatures as lines of text, through the API that both libraries have."""

import functools
import inspect
import json
import pathlib
import re
import zlib

import numpy as np

SCHEMAS = pathlib.Path(__file__).parents[3] / "fluidjax" / "ir" / "op_schemas.jsonl"
COMMON = {"op_role": 0, "op_role_var": [], "op_namescope": "/", "op_device": ""}
BLOCK, BLOCKS = 8, 10
# Fluid fills these slots of an op with a block from sets, in an order that changes between runs.
UNORDERED = {s + suffix for s in ("X", "Out", "Input", "parameters") for suffix in ("", "@GRAD")}


@functools.lru_cache(None)
def registered_attributes():
    return {row[0]: row[3] for row in map(json.loads, SCHEMAS.read_text().splitlines())}


def spell(value):
    if isinstance(value, (list, tuple)):
        text = "[{}]".format(",".join(map(spell, value)))
        return text if len(text) < 300 else f"<{len(value)} items, crc {zlib.crc32(text.encode())}>"
    # The fewest digits that identify a float32, laid out by Python: NumPy's layout has changed.
    return repr(float(str(np.float32(value))) if isinstance(value, float) else value)


def describe_op(op):
    """Attributes are left out where they have Fluid's registered type and default."""

    def slots(names, arguments):
        for slot in filter(arguments, sorted(names)):
            order = sorted if slot in UNORDERED and op.has_attr("sub_block") else list
            yield f"{slot}={','.join(order(arguments(slot)))}"

    registered = registered_attributes().get(op.type, {})
    attrs = [f"no {name}" for name in sorted(set(registered) - set(op.attr_names))]
    for name in sorted(set(op.attr_names) - {"op_callstack"}):
        type = int(op.attr_type(name))
        value = spell(op._block_attr_id(name) if type == BLOCK else op.attr(name))
        wanted_type, *default = registered.get(name, [type])
        default = [COMMON[name]] if name in COMMON else default
        if type != wanted_type and value != "[]":
            attrs.append(f"{name}={value}:{type}")
        elif not default or spell(default[0]) != value:
            attrs.append(f"{name}={value}")
    inputs, outputs = slots(op.input_names, op.input), slots(op.output_names, op.output)
    return " ".join([op.type, *inputs, "->", *outputs, *(["|", *attrs] if attrs else [])])


def describe_variable(variable, matters):
    """Scratch outputs, which nothing reads, have only a name."""
    kind = str(variable.type).split(".")[1]
    words = [variable.name] + [kind] * (kind != "LOD_TENSOR")
    if matters and kind in ("LOD_TENSOR", "SELECTED_ROWS", "LOD_TENSOR_ARRAY"):
        words.append(str(variable.dtype).split(".")[1] + spell(variable.shape))
        if kind != "SELECTED_ROWS" and variable.lod_level:
            words.append(f"lod={variable.lod_level}")
    words += [f for f in ("persistable", "stop_gradient", "is_data") if getattr(variable, f)]
    if hasattr(variable, "trainable"):
        rate = variable.optimize_attr["learning_rate"]
        words += ["parameter"] + ["frozen"] * (not variable.trainable)
        words += [f"rate={getattr(rate, 'name', rate)}"] * (
            not isinstance(rate, float) or rate != 1
        )
        words += ["regularized"] * (variable.regularizer is not None)
        words += ["unaveraged"] * (not variable.do_model_average)
    return " ".join(words)


def describe_program(label, program, results):
    ops = [op for block in program.blocks for op in block.ops if not op.type.endswith("_grad")]
    read = results.union(*(op.input_arg_names for op in ops))
    for block in program.blocks:
        if block.ops or block.vars:
            yield f"{label} block {block.idx} in {block.parent_idx}"
        yield from (f"  {describe_op(op)}" for op in block.ops)
        for name, variable in sorted(block.vars.items()):
            yield f"  var {describe_variable(variable, name in read or variable.persistable)}"


def describe_case(fluid, case):
    """What a case returns or yields, then the programs that it builds."""
    main, startup, names, programs = fluid.Program(), fluid.Program(), set(), []

    def name_of(result):
        if isinstance(result, (list, tuple)):
            return "[{}]".format(", ".join(map(name_of, result)))
        if isinstance(result, fluid.Program):
            programs.append(result)
            return f"program {len(programs)}"
        if isinstance(result, fluid.Variable):
            names.add(result.name)
            return result.name
        return result.type if isinstance(result, fluid.framework.Operator) else repr(result)

    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        results = case(fluid)
        results = results if inspect.isgenerator(results) else [results]
        lines = [f"gives {name_of(result)}" for result in results if result is not None]
    lines += [*describe_program("startup", startup, set()), *describe_program("main", main, names)]
    for number, program in enumerate(programs, 1):
        lines += describe_program(f"program {number}", program, names)
    # Name scopes are counted per process, so their numbers depend on what ran before.
    return [re.sub(r"_\d+/", "/", line) for line in lines]


def resolve(fluid, path):
    return functools.reduce(getattr, path.split("."), fluid)


def describe_signature(fluid, path):
    def spell_parameter(p):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            return "*" if p.kind == p.VAR_POSITIONAL else "**"
        default = list(p.default) if isinstance(p.default, tuple) else p.default
        default = getattr(default, "__name__", default)
        return p.name if default is p.empty else f"{p.name}={default!r}"

    parameters = inspect.signature(resolve(fluid, path)).parameters.values()
    # Options that Fluid lacks are keyword-only.
    shared = [p for p in parameters if p.kind != p.KEYWORD_ONLY and p.name != "self"]
    return "{}({})".format(path, ", ".join(map(spell_parameter, shared)))
