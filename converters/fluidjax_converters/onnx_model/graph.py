"""An ONNX graph under construction, whose tensors have JAX's symbolic shapes."""

from __future__ import annotations

import ast
import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

OPSET = 18
Shape: TypeAlias = tuple[Any, ...]

_LARGEST_SHARED = 64
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """A value in the graph. Its shape and dtype are set once an equation has returned it.

    Attributes:
        constant: Its value, if it depends on no input.
        narrow: What it was broadcast from, which an operator that broadcasts takes instead.
    """

    name: str
    shape: Shape = ()
    dtype: Any = None
    constant: Any = None
    narrow: Tensor | None = None

    def like(self, other: Any) -> Tensor:
        return dataclasses.replace(self, shape=tuple(other.shape), dtype=other.dtype)


@dataclasses.dataclass(frozen=True)
class Node:
    """An operator, with the names that it reads: in its subgraphs too."""

    proto: onnx.NodeProto
    reads: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Subgraph:
    proto: onnx.GraphProto
    reads: Sequence[str]


def is_static(shape: Iterable[Any]) -> bool:
    return all(isinstance(size, int | np.integer) for size in shape)


def type_of(origin: str) -> str:
    return origin.partition("#")[0]


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def value_info(x: Tensor, dims: Sequence[Any] | None = None) -> onnx.ValueInfoProto:
    dims = dims or [int(size) if is_static([size]) else None for size in x.shape]
    return helper.make_tensor_value_info(x.name, element_type(x.dtype), dims)


class Graph:
    """The main graph or, given an `outer` one, the body of a loop or a branch.

    Attributes:
        constants: The initializers of the whole model.
        obstacles: For each op that has a primitive with no ONNX form, its `origin`, and why.
        origin: The op that is being lowered, as `type#number`. Nodes are named after the type.
        symbols: The value of each symbolic size, as an int64 vector of one element.
    """

    def __init__(self, outer: Graph | None = None, taken: Iterable[str] = ()) -> None:
        self.constants: dict[str, np.ndarray] = outer.constants if outer else {}
        self.obstacles: dict[str, str] = outer.obstacles if outer else {}
        self.origin: str = outer.origin if outer else "feed"
        self.symbols: dict[str, Tensor] = dict(outer.symbols) if outer else {}
        self._names: collections.Counter[str] = (
            outer._names if outer else collections.Counter(taken)
        )
        self._small: dict[Any, Tensor] = outer._small if outer else {}
        self._made: dict[Any, list[Tensor]] = dict(outer._made) if outer else {}
        self._nodes: list[Node] = []
        self._guards: list[Tensor] = []

    def _label(self, what: str) -> str:
        return self.new_name(f"{type_of(self.origin)}/{what}")

    def new_name(self, hint: str) -> str:
        self._names[hint] += 1
        count = self._names[hint]
        return hint if count == 1 else self.new_name(f"{hint}_{count - 1}")

    def constant(self, value: Any, hint: str = "") -> Tensor:
        value = np.asarray(value)
        key = None
        if value.size <= _LARGEST_SHARED and not hint:
            key = value.dtype, value.shape, value.tobytes()
        if key in self._small:
            return self._small[key]
        x = Tensor(self.new_name(hint or "constant"), value.shape, value.dtype, value)
        self.constants[x.name] = value
        if key:
            self._small[key] = x
        return x

    def op(self, type: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.node(type, inputs, 1, attributes)[0]

    def node(
        self,
        type: str,
        inputs: Sequence[Any],
        results: int,
        attributes: dict[str, Any],
        name: str = "",
    ) -> list[Tensor]:
        """Add an operator, unless it is there. An input may be None, or a tuple of sizes."""
        reads = [
            "" if x is None else (self.sizes(x) if isinstance(x, tuple) else x).name for x in inputs
        ]
        bodies = {key: x for key, x in attributes.items() if isinstance(x, Subgraph)}
        key = object() if bodies else (type, *reads, results, repr(attributes))
        if key not in self._made:
            names = [self._label(type) for _ in range(results)]
            attributes = attributes | {key: body.proto for key, body in bodies.items()}
            label = self.new_name(name) if name else names[0]
            proto = helper.make_node(type, reads, names, label, **attributes)
            self._nodes.append(Node(proto, sum((list(b.reads) for b in bodies.values()), reads)))
            self._made[key] = list(map(Tensor, names))
        return self._made[key]

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return self.op("Cast", x, to=element_type(dtype))

    def sizes(self, sizes: Sequence[Any]) -> Tensor:
        """Integers and symbolic dimensions, as an int64 vector."""
        if is_static(sizes):
            return self.constant(np.array(sizes, np.int64))
        parts = [self.size(str(size)) for size in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def size(self, text: str) -> Tensor:
        """The value of a dimension as JAX prints it, which is the only public view of one."""
        if text not in self.symbols:
            self.symbols[text] = self._evaluate(ast.parse(text.replace("^", "**")).body[0])
        return self.symbols[text]

    def _evaluate(self, expression: ast.AST) -> Tensor:
        match expression:
            case ast.Expr(value):
                return self._evaluate(value)
            case ast.Constant(value) | ast.UnaryOp(operand=ast.Constant(value)):
                return self.sizes([ast.literal_eval(expression)])
            case ast.Name(symbol):
                return self.symbols[symbol]
            case ast.UnaryOp(operand=operand):
                return self.op("Neg", self._evaluate(operand))
            case ast.BinOp(left, operator, right):
                return self.op(_ARITHMETIC[type(operator)], *map(self._evaluate, (left, right)))
            case ast.Call(ast.Name(function), arguments):
                x, y = map(self._evaluate, arguments)
                if function in ("floordiv", "mod") and y.constant is None:
                    # A size may be 0, and then nothing is there to be divided.
                    y = self.op("Where", self.op("Equal", y, (0,)), (1,), y)
                if function != "floordiv":
                    return self.op(function.title(), x, y)
                # Div truncates, but Mod rounds down.
                return self.op("Div", self.op("Sub", x, self.op("Mod", x, y)), y)
        raise AssertionError(ast.dump(expression))

    def measure(self, x: Tensor, axis: int) -> Tensor:
        return self.op("Shape", x, start=axis, end=axis + 1)

    def learn_sizes(self, x: Tensor) -> None:
        """Give the symbols that first appear in the shape of `x` their values."""
        for axis, symbol in enumerate(map(str, x.shape)):
            if symbol.isidentifier() and symbol not in self.symbols:
                self.symbols[symbol] = self.measure(x, axis)

    def require(self, ok: Tensor, message: str) -> None:
        """ONNX has no assertion, but an index out of range is an error that names its node."""
        if ok.constant is None or not ok.constant:
            index = self.cast(self.op("Not", ok), np.int64)
            one = self.constant(np.ones(1, np.int64))
            self._guards += self.node("Gather", [one, index], 1, {}, message)

    def subgraph(self, inputs: Sequence[Any], body: Callable[..., Sequence[Tensor]]) -> Subgraph:
        """`body` takes the new graph, then a tensor like each of `inputs`."""
        graph = Graph(self)
        arguments = [Tensor(self._label("carried")).like(x) for x in inputs]
        for x in arguments:
            graph.learn_sizes(x)
        outputs = graph.results(body(graph, *arguments))
        nodes, reads = graph.needed_for(outputs)
        before, after = (list(map(value_info, tensors)) for tensors in (arguments, outputs))
        return Subgraph(helper.make_graph(nodes, self._label("body"), before, after), list(reads))

    def results(self, outputs: Sequence[Tensor], names: Sequence[str] = ()) -> list[Tensor]:
        """The graph's outputs. The first depends on every guard, so that no engine drops one."""
        first, *rest = outputs
        if self._guards:
            one = self.cast(functools.reduce(lambda *x: self.op("Mul", *x), self._guards), bool)
            first = self._depending_on(outputs[0], one)
        results: list[Tensor] = []
        for index, x in enumerate([first, *rest]):
            name = names[index] if names else self._label("result")
            if name not in (x.name, *(y.name for y in results)):
                self._nodes.append(Node(helper.make_node("Identity", [x.name], [name]), [x.name]))
            results.append(Tensor(name).like(x))
        return results

    def _depending_on(self, x: Tensor, true: Tensor) -> Tensor:
        if x.dtype == bool:
            return self.op("And", x, true).like(x)
        if x.dtype.kind == "f" or x.dtype in (np.int32, np.int64):
            return self.op("Mul", x, self.cast(true, x.dtype)).like(x)
        wide = self._depending_on(Tensor(self.cast(x, np.int64).name, (), np.dtype(np.int64)), true)
        return self.cast(wide, x.dtype).like(x)

    def needed_for(self, outputs: Iterable[Tensor]) -> tuple[list[onnx.NodeProto], set[str]]:
        """The nodes that `outputs` depend on, and every name that those read."""
        live, needed = {x.name for x in outputs}, []
        for node in reversed(self._nodes):
            if not live.isdisjoint(node.proto.output):
                needed.append(node.proto)
                live.update(node.reads)
        return needed[::-1], live
