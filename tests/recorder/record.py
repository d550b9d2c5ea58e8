"""Turns a case into a program and runs it. The one module that needs Paddle."""

import importlib
import os

import numpy as np

from tests.recorder import scopes
from tests.recorder.declare import Draw, Op
from tests.recorder.fixture import Recording, Sparse, Tensor

os.environ.setdefault("GLOG_minloglevel", "2")  # Or 2.x announces every executor it makes.
paddle = importlib.import_module("paddle")
VERSION = paddle.__version__.partition(".post")[0]
fluid = importlib.import_module("paddle.fluid" if VERSION < "2.6" else "paddle.base")
if VERSION > "2":
    paddle.enable_static()
Kind = fluid.core.VarDesc.VarType
PLACE, GRAD, EMPTY = fluid.CPUPlace(), "@GRAD", "@EMPTY@"


def record(name, case):
    return record_op(name, case) if isinstance(case, Op) else record_steps(name, case)


def as_value(value):
    return value if isinstance(value, (Tensor, Sparse)) else Tensor(np.asarray(value), [])


def is_value(value):
    return isinstance(value, (np.ndarray, Tensor, Sparse))


def finish(name, case, program, state, steps, final, random):
    ops = [block.desc.op(i) for block in program.blocks for i in range(block.desc.op_size())]
    for op in ops:
        op.remove_attr("op_callstack")  # It holds the paths of the machine that records.
    types, desc = sorted({op.type() for op in ops}), program.desc.serialize_to_string()
    return Recording(name, types, desc, state, steps, final, random, case.rtol, case.atol)


def record_steps(name, case):
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    main.random_seed = startup.random_seed = 1
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        fetch = case.build(fluid if case.paddle < "2" else paddle)
    fetch = fetch if isinstance(fetch, (list, tuple)) else [fetch]
    fetch = [getattr(variable, "name", variable) for variable in fetch]
    fluid.Executor(PLACE).run(startup, scope=scope)
    kept = [v.name for v in startup.list_vars() if v.persistable and v.type == Kind.LOD_TENSOR]
    state = {name: scopes.read(scope, name, False) for name in kept}
    feeds = [{name: as_value(value) for name, value in feed.items()} for feed in case.feeds]
    steps = [[feed, scopes.run(fluid, main, scope, feed, fetch, PLACE)] for feed in feeds]
    final = {name: scopes.read(scope, name, False) for name in kept}
    changed = {k: v for k, v in final.items() if not np.array_equal(v.array, state[k].array)}
    return finish(name, case, main, state, steps, changed, case.random)


class OneOp:
    """The program of an `Op` case. A variable is named after its slot."""

    def __init__(self, case, draw):
        self.case, self.draw, self.program = case, draw, fluid.Program()
        self.block = self.program.global_block()
        self.feed, self.state, self.compared = {}, {}, []
        proto = fluid.framework.OpProtoHolder.instance().get_op_proto(case.type)
        self.inputs, attributes = self.split_arguments(proto)
        outputs = self.connect_outputs(proto)
        self.op = self.block.append_op(
            type=case.type, inputs=self.inputs, outputs=outputs, attrs=attributes
        )

    def give(self, name, value, persistable=False):
        value = as_value(value)
        sparse = isinstance(value, Sparse)
        (self.state if sparse or persistable else self.feed)[name] = value
        return self.block.create_var(
            name=name,
            type=Kind.SELECTED_ROWS if sparse else Kind.LOD_TENSOR,
            shape=(value.height, *value.array.shape[1:]) if sparse else value.array.shape,
            dtype=value.array.dtype,
            lod_level=None if sparse else len(value.lod),
            persistable=sparse or persistable,
        )

    def split_arguments(self, proto):
        slots = {slot.name for slot in proto.inputs}
        known = {attribute.name for attribute in proto.attrs}
        if VERSION > "2.4":
            known.update(fluid.core.get_op_extra_attrs(self.case.type))
        inputs, attributes = {}, {}
        for key, value in self.case.arguments.items():
            kept = key in self.case.state.values()
            if key not in slots | known:
                raise ValueError(f"{key} is none of {sorted(slots)} and {sorted(known)}")
            if is_value(value):
                value = self.give(key, value, kept)
            elif isinstance(value, list) and value and is_value(value[0]):
                value = [self.give(f"{key}.{i}", item, kept) for i, item in enumerate(value)]
            else:
                attributes[key] = list(value) if isinstance(value, tuple) else value
                continue
            if key in slots:
                inputs[key] = value if isinstance(value, list) else [value]
            else:
                attributes[key] = value
        return inputs, attributes

    def connect_outputs(self, proto):
        outputs = {slot: self.inputs[source] for slot, source in self.case.state.items()}
        self.compared += [v.name for variables in outputs.values() for v in variables]
        required = [slot for slot in proto.outputs if not slot.dispensable]
        words = [slot.name for slot in required if not slot.intermediate]
        if self.case.outputs is not None:
            words = self.case.outputs.split()
        for word in words + [slot.name + "?" for slot in required]:
            slot, _, count = word.rstrip("?").partition("*")
            if slot not in outputs:
                stem = slot + "_out" * (slot in self.case.arguments)
                names = [f"{stem}.{i}" for i in range(int(count))] if count else [stem]
                outputs[slot] = [self.block.create_var(name=n, dtype="float32") for n in names]
                self.compared += [] if word.endswith("?") else names
        return outputs

    def run(self):
        """The fetched values and the final state."""
        variables = [self.block.var(name) for name in self.compared]
        sparse = {v.name for v in variables if v.type == Kind.SELECTED_ROWS}
        for name in sparse:
            self.block.var(name).persistable = True
        kept = [name for name in self.compared if name in sparse or name in self.state]
        fetch = [name for name in self.compared if name not in kept]
        scope = fluid.Scope()
        for name, value in self.state.items():
            scopes.write(scope, name, value, PLACE)
        fetched = scopes.run(fluid, self.program, scope, self.feed, fetch, PLACE)
        final = {name: scopes.read(scope, name, name in sparse) for name in kept}
        for name, value in {**fetched, **final}.items():
            dtype = fluid.framework.convert_np_dtype_to_dtype_(value.array.dtype)
            self.block.var(name).desc.set_dtype(dtype)
        return fetched, final

    def differentiate(self, op, wanted, values):
        """Append the gradient ops of `op`, with a drawn cotangent for each compared output."""
        unwanted = {name + GRAD for name in op.input_arg_names() if name not in wanted}
        descs, _ = fluid.core.get_grad_op_desc(op, unwanted, [])
        read = {name for desc in descs for name in desc.input_arg_names()}
        for name in op.output_arg_names():
            if name + GRAD in read and name in values:
                array, lod = values[name]
                self.give(
                    name + GRAD, Tensor(self.draw.floats(*array.shape, dtype=array.dtype), lod)
                )
            elif name + GRAD in read:
                zeros = self.block.create_var(name=name + GRAD, dtype=self.block.var(name).dtype)
                self.block.append_op(
                    type="fill_zeros_like", inputs={"X": name}, outputs={"Out": zeros}
                )
        taken, appended = set(self.block.vars), []
        for desc in descs:
            added = self.block.desc.append_op()
            added.copy_from(desc)
            for name in taken.intersection(added.output_arg_names()):
                added._rename_output(name, name + "_0")
            for name in set(added.output_arg_names()) - {EMPTY}:
                self.block.desc.var(name.encode())
            added.check_attrs()
            added.infer_var_type(self.block.desc)
            added.infer_shape(self.block.desc)
            appended.append(added)
        self.block._sync_with_cpp()
        written = {name for added in appended for name in added.output_arg_names()}
        names = [name + GRAD + "_0" * (name + GRAD in taken) for name in wanted]
        self.compared += [name for name in names if name in written]
        return appended, [name for name in names if name not in written]


def record_op(name, case):
    one = OneOp(case, Draw(name))
    fetched, final = one.run()
    if case.grad:
        wanted = [variable.name for slot in case.grad for variable in one.inputs[slot]]
        grad_ops, missing = one.differentiate(one.op.desc, wanted, fetched)
        if missing:
            raise ValueError(f"Paddle's gradient op does not write {missing}")
        fetched, final = one.run()
        if case.double:
            (grad_op,) = grad_ops
            outputs = one.op.output_arg_names
            others = [name for out in outputs for name in (out, out + GRAD) if out in fetched]
            one.differentiate(grad_op, wanted + others, fetched)
            fetched, final = one.run()

    def slot_of(variable):
        return variable.split(".")[0].split(GRAD)[0] + GRAD * (GRAD in variable)

    random = [variable for variable in one.compared if slot_of(variable) in case.random]
    return finish(name, case, one.program, one.state, [[one.feed, fetched]], final, random)
