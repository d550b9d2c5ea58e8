"""From PIR's numbered values and regions to Fluid's variables and blocks."""

import collections
import contextlib
from collections.abc import Iterator, Sequence

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.attributes import REFUSAL, encode
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.formats.kinds import Kind
from fluidjax.formats.pir import gpu  # noqa: F401 (it registers rules)
from fluidjax.formats.pir.builder import Builder, Operand, Untranslatable, Value, tensors
from fluidjax.formats.pir.compounds import RULES
from fluidjax.formats.pir.control import branch, loop
from fluidjax.formats.pir.syntax import Block, Foreign, Op, TensorType, Type, parse
from fluidjax.formats.pir.table import rows

# Labels, and hints for choosing a kernel.
_INERT = frozenset(
    """place struct_name op_role chunk_id op_callstack op_namescope op_device origin_id
    stop_gradient persistable trainable use_cudnn is_inplace""".split()
)
# What oneDNN's dialect adds to many ops, and the values at which that changes nothing. fluidjax
# computes in float32 what was to be bfloat16.
_ONEDNN: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(["mkldnn_data_type", "onednn_data_type"], ("", "float32", "bfloat16")),
    **dict.fromkeys(["force_fp32_output", "use_quantizer"], (False, True)),
    **dict.fromkeys(["scale_in", "scale_out", "scale_x", "scale_y"], (1,)),
    "scale_in_eltwise": (0, 1),
    "scale_weights": ([1],),
    "data_format": ("AnyLayout",),
    "is_test": (True,),
}
# A trailing underscore means that the first result overwrites the first operand, but for these.
_OVERWRITTEN = {
    "pd_op.array_pop": 0,
    "pd_op.assign_out_": 1,
    "pd_op.where_": 1,
    "pd_op.batch_norm_": None,
    "onednn_op.batch_norm_": None,
    "pd_op.sync_batch_norm_": None,
    "pd_op.rnn_": None,
    "pd_op.share_data_": None,
}
_NAMED = ("builtin.parameter", "builtin.constant", "pd_op.data", "pd_op.feed", "pd_op.fetch")
# What a rule raises if an operand or an attribute is not of the kind that its op always has.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, FluidError)


def translate(data: bytes, source: str) -> ProgramDesc:
    """The Fluid program that computes the same as a PIR one.

    An op that has no translation stays, under its own name and with the reason. So it is reported
    with whatever else cannot run, and does not stand in the way of the rest of the program.
    """
    root, release = parse(data, source)
    try:
        translator = _Translator(root, release)
        translator.block(root)
        return translator.builder.finish()
    except _Invalid as error:
        raise FormatError(f"{source} is not a valid program: {error}") from None


class _Invalid(Exception):
    pass


def _overwritten(op: Op) -> int | None:
    """The value that `op` changes in place."""
    index = _OVERWRITTEN.get(op.kind, 0 if op.kind.endswith("_") else None)
    return op.operands[index] if index is not None and index < len(op.operands) else None


def _name_of(op: Op) -> str:
    name = op.attributes.get("value" if op.kind == "builtin.constant" else "name")
    if not (name and isinstance(name, str)):
        raise _Invalid(f"a {op.kind!r} has no name")
    return name


class _Translator:
    def __init__(self, root: Block, release: int) -> None:
        ops = list(root.walk())
        names = {_name_of(op) for op in ops if op.kind in _NAMED}
        self.builder = Builder(release, names)
        self.values = collections.ChainMap[int, Operand]({0: None})
        self.used = {number for op in ops for number in op.operands}
        self.changed = {_overwritten(op) for op in ops}
        self.stored: dict[str, Value] = {}
        self.feeds = 0
        # Paddle 3 lets an input be called `feed`.
        self.feed_list, self.fetch_list = (
            self.builder.plumbing(kind, name + "@LIST" * (name in names))
            for kind, name in [(Kind.FEED_MINIBATCH, "feed"), (Kind.FETCH_LIST, "fetch")]
        )

    def block(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """Translate into the open block, and return what is yielded."""
        self.values, yielded = self.values.new_child(), []
        if len(arguments) != len(block.arguments):
            raise _Invalid(f"a block has {len(block.arguments)} arguments for {len(arguments)}")
        for (number, _), value in zip(block.arguments, arguments, strict=True):
            self.bind(number, value)
        for op in block.ops:
            with self.blaming(op):
                operands = [self.operand(number) for number in op.operands]
                if op.kind == "cf.yield":
                    yielded = tensors(operands)
                else:
                    self.op(op, operands)
        self.values = self.values.parents
        return yielded

    @contextlib.contextmanager
    def blaming(self, op: Op) -> Iterator[None]:
        number = op.results[0][0] if op.results else 0
        self.builder.label = f"{op.kind.rpartition('.')[2].rstrip('_')[:64]}_{number}"
        try:
            yield
        except _MALFORMED as error:
            raise _Invalid(f"in {op.kind!r}, which makes value {number}: {error}") from None

    def operand(self, number: int) -> Operand:
        if number not in self.values:
            raise ValueError(f"no earlier op makes the value {number}")
        return self.values[number]

    def bind(self, number: int, operand: Operand) -> None:
        if number in self.values:
            raise _Invalid(f"there are two values with the number {number}")
        self.values[number] = operand
        if isinstance(operand, Value) and number in self.changed:
            operand.changes = True

    def op(self, op: Op, operands: list[Operand]) -> None:
        try:
            results = self.results_of(op, operands)
            if any(number in self.used for number, _ in op.results[len(results) :]):
                raise Untranslatable(f"only {len(results)} of its results can be used")
        except Untranslatable as reason:
            results = self.untranslated(op, operands, str(reason))
        if (number := _overwritten(op)) is not None:
            target, result = tensors([self.values[number], results[0]])
            results[0] = self.overwrite(target, result)
        for (number, _), operand in zip(op.results, results, strict=False):
            if number:  # a result that is not made has none
                self.bind(number, operand)

    def results_of(self, op: Op, operands: list[Operand]) -> list[Operand]:
        attributes = {name: x for name, x in op.attributes.items() if name not in _INERT}
        types: list[Type] = []
        for _, type in op.results:
            if isinstance(type, Foreign):
                raise Untranslatable(f"its result has {type.description}")
            types.append(type)
        match op.kind, operands, types:
            case "builtin.parameter" | "builtin.constant", [], [TensorType() as type]:
                return [self.parameter(op, type)]
            case "pd_op.data" | "pd_op.feed", [], [TensorType() as type]:
                return [self.feed(op, type)]
            case "pd_op.fetch", [Value() as x], _:
                return [self.fetch(op, x)]
            case "builtin.combine", _, _:
                return [tensors(operands)]
            case "builtin.split", [list(items)], _:
                return [*items]
            case "builtin.slice", [list(items)], _:
                return [items[attributes["index"]]]
            case "builtin.shadow_output", _, []:  # it only lends a value a name
                return []
            case "pd_op.pylayer", _, _:  # its own gradient is Python, and is not saved
                return [self.builder.copy(x) for x in self.block(op.blocks[0])]
            case "pd_op.if", [Value() as condition], _:
                return [*branch(self.builder, self.block, op.blocks, condition, types)]
            case "pd_op.while", [Value() as condition, *rest], _:
                return [*loop(self.builder, self.block, op.blocks, condition, tensors(rest), types)]
        for name, value in attributes.items():
            if isinstance(value, Foreign):
                raise Untranslatable(f"its attribute {name} is {value.description}")
        name = op.kind.removeprefix("pd_op.")
        if name.startswith("onednn_op."):
            name = name.removeprefix("onednn_op.")
            attributes = {k: x for k, x in attributes.items() if x not in _ONEDNN.get(k, ())}
        if name == "rms_norm" and "begin_norm_axis" in attributes:  # 3.3 gave the name to another
            name = "fused_rms_norm_quant"
        for kind in (op.kind, name, name.removesuffix("_")):
            if not op.blocks and (rule := RULES.get(kind) or rows().get(kind)):
                return rule(self.builder, operands, attributes, types)
        raise Untranslatable("this op of Paddle 3 has no translation")

    def untranslated(self, op: Op, operands: list[Operand], reason: str) -> list[Operand]:
        """Keep `op` as it is, so that a function can still be registered for it."""

        def declare(type: Type | Foreign) -> Value | list[Value]:
            if isinstance(type, list):
                return [self.builder.variable(member) for member in type]
            return self.builder.variable(type if isinstance(type, TensorType) else TensorType())

        results: list[Operand] = [declare(type) for _, type in op.results]
        plain = (x for x in op.attributes.items() if not isinstance(x[1], Foreign | None))
        given = {name: encode(name, value) for name, value in plain if name not in _INERT}
        inputs = {"X": _flattened(operands) or None, REFUSAL: reason}
        self.builder.emit(op.kind, given | inputs, {"Out": _flattened(results)})
        return results

    def overwrite(self, target: Value, result: Value) -> Value:
        """Make all who know `target` see `result`: by name if possible, which spares a write."""
        if target.block == self.builder.block.index:
            target.variable, target.type = result.variable, result.type
        elif result is not target:
            self.builder.copy(result, target)
        target.changes = True
        return target

    def parameter(self, op: Op, type: TensorType) -> Value:
        if (name := _name_of(op)) not in self.stored:
            value = self.stored[name] = self.builder.variable(type, name)
            value.block, variable = None, value.variable
            variable.persistable = op.attributes.get("persistable", True) is True
            variable.is_parameter = variable.persistable
            variable.stop_gradient = op.attributes.get("frozen", True) is True
        return self.stored[name]

    def feed(self, op: Op, type: TensorType) -> Value:
        value = self.builder.variable(type, _name_of(op))
        value.variable.need_check_feed = True
        column = int(op.attributes.get("col", self.feeds))
        self.builder.emit("feed", {"X": self.feed_list, "col": column}, {"Out": value})
        self.feeds += 1
        return value

    def fetch(self, op: Op, x: Value) -> Value:
        name = _name_of(op)
        if name != x.name:
            is_free = name not in self.builder.blocks[0].variables
            x = self.builder.copy(x, self.builder.variable(x.type, name if is_free else None))
        self.builder.emit(
            "fetch", {"X": x, "col": int(op.attributes["col"])}, {"Out": self.fetch_list}
        )
        return x


def _flattened(operands: Sequence[Operand]) -> list[Value]:
    return [x for item in operands if item for x in (item if isinstance(item, list) else [item])]
