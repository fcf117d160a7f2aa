"""The graph of Backplane's ops that converters write. It holds no weights."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch

from backplane import Builder, Model
from backplane.pytorch._sizes import Shape, Size, varies

OPSET = 29
#: Backplane's name for each dtype, and ONNX's number.
DTYPES = {
    torch.float32: ("f32", 1),
    torch.uint8: ("u8", 2),
    torch.int8: ("i8", 3),
    torch.int16: ("i16", 5),
    torch.int32: ("i32", 6),
    torch.int64: ("i64", 7),
    torch.bool: ("bool", 9),
    torch.float16: ("f16", 10),
    torch.float64: ("f64", 11),
    torch.bfloat16: ("bf16", 16),
}


class Unsupported(Exception):
    """A node has to stay in PyTorch. The message says why."""


@dataclass(frozen=True)
class Value:
    """A tensor in the graph."""

    name: str
    dtype: torch.dtype
    #: Known for a converter's operands and for `out`. Between its own ops it is not tracked.
    shape: Shape = ()
    #: The value that this one is a reshape of.
    base: Value | None = None
    #: The permutation that made it, if it is a transpose.
    order: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)


class Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def _check_attribute(key: str, value: Any, dtype: torch.dtype) -> None:
    if any(map(varies, value if isinstance(value, list) else [value])):
        raise Unsupported(f"its {key} varies between calls")
    if dtype == torch.float64 and isinstance(value, float) and float(np.float32(value)) != value:
        raise Unsupported(f"its {key} would be rounded to f32")


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.outputs: list[str] = []
        #: The inputs that are no tensors to PyTorch, by the expression that each call evaluates.
        self.numbers: dict[Any, Value] = {}
        #: What the names of new nodes start with.
        self.scope = "value"
        self._constants: dict[str, torch.Tensor] = {}
        self._sizes: dict[Size, Value] = {}
        self._serial = itertools.count()

    def _name(self) -> str:
        return f"{self.scope}.{next(self._serial)}"

    def input(self, dtype: torch.dtype, shape: Shape) -> Value:
        value = Value(self._name(), dtype, shape)
        self.inputs[value.name] = value
        return value

    def output(self, value: Value) -> None:
        self.outputs.append(self.op("Identity", value).name)

    def ops(
        self, op: str, inputs: Sequence[Value | None], dtypes: Sequence[torch.dtype], **attrs: Any
    ) -> list[Value]:
        """Adds a node with an output of each dtype."""
        for key, value in attrs.items():
            _check_attribute(key, value, dtypes[0])
        outputs = [Value(self._name(), dtype) for dtype in dtypes]
        names = [x.name if x else "" for x in inputs]
        while names and not names[-1]:
            names.pop()
        self.nodes.append(Node(op, names, [y.name for y in outputs], attrs))
        return outputs

    def op(
        self, op: str, x: Value, *rest: Value | None, dtype: torch.dtype | None = None, **attrs: Any
    ) -> Value:
        """Adds a node with one output, by default of its first input's dtype."""
        return self.ops(op, [x, *rest], [dtype or x.dtype], **attrs)[0]

    def constant(self, tensor: torch.Tensor) -> Value:
        value = Value(self._name(), tensor.dtype, tuple(tensor.shape))
        self._constants[value.name] = tensor
        return value

    def cast(self, x: Any, dtype: torch.dtype) -> Value:
        """A value, a number or an expression as a value of that dtype."""
        if varies(x):
            x = self.op("Squeeze", self._size(x))
        if isinstance(x, Value):
            if x.dtype == dtype:
                return x
            return replace(self.op("Cast", x, dtype=dtype, to=DTYPES[dtype][1]), shape=x.shape)
        if isinstance(x, sympy.Basic):
            x = int(x) if x.is_integer else float(x)
        if isinstance(x, complex):
            raise Unsupported("it takes a complex number")
        if dtype.is_floating_point or dtype == torch.bool:
            return self.constant(torch.tensor(x, dtype=torch.float64, device="cpu").to(dtype))
        if not torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max:
            raise Unsupported(f"{x} is outside the range of {dtype}")
        return self.constant(torch.tensor(int(x), dtype=dtype, device="cpu"))

    def ints(self, sizes: Sequence[Size]) -> Value:
        """A vector of i64."""
        if not any(map(varies, sizes)):
            numbers = [int(size) for size in sizes]
            return self.constant(torch.tensor(numbers, dtype=torch.int64, device="cpu"))
        parts = [self._size(size) if varies(size) else self.ints([size]) for size in sizes]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _size(self, size: Size) -> Value:
        if size not in self._sizes:
            self._sizes[size] = self._compute(size)
        return self._sizes[size]

    def _compute(self, size: Size) -> Value:
        """A vector of one element. From an input's shape if possible, which a plan can follow."""
        for x in self.inputs.values():
            if size in x.shape:
                axis = x.shape.index(size)
                return self.op("Shape", x, dtype=torch.int64, start=axis, end=axis + 1)
        if (size.is_Add or size.is_Mul) and all(term.is_integer for term in size.args):
            join = functools.partial(self.op, "Add" if size.is_Add else "Mul")
            return functools.reduce(join, [self.ints([term]) for term in size.args])
        self.numbers[size] = self.input(torch.int64 if size.is_integer else torch.float64, (1,))
        return self.numbers[size]

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        """`x` must know its shape. Reshapes in a row become one, or none."""
        root, shape = x, tuple(shape)
        while root.shape != shape and root.base:
            root = root.base
        if root.shape == shape:
            return root
        y = self.op("Reshape", root, self.ints(shape), allowzero=1)
        return replace(y, shape=shape, base=x)

    def expand(self, x: Value, shape: Sequence[Size]) -> Value:
        """`x` must know its shape."""
        if x.shape == tuple(shape):
            return x
        return replace(self.op("Expand", x, self.ints(shape)), shape=tuple(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """`x` must know its shape."""
        if list(order) == sorted(order):
            return x
        y = self.op("Transpose", x, perm=list(order))
        return replace(y, shape=tuple(x.shape[axis] for axis in order), order=tuple(order))

    def prune(self) -> None:
        """Drops what no output depends on."""
        live, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs):
                live.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.inputs = {name: x for name, x in self.inputs.items() if name in live}
        self.numbers = {size: x for size, x in self.numbers.items() if x.name in live}
        self._constants = {name: x for name, x in self._constants.items() if name in live}

    def model(self, weights: Mapping[str, torch.Tensor]) -> Model:
        """With these inputs as constants, which it borrows."""
        builder = Builder(OPSET)
        names: dict[Size, str] = {}
        for name, x in self.inputs.items():
            if name not in weights:
                shape = [
                    names.setdefault(n, f"n{len(names)}") if varies(n) else int(n) for n in x.shape
                ]
                builder.add_input(name, DTYPES[x.dtype][0], shape)
        for name, tensor in {**self._constants, **weights}.items():
            builder.add_constant(name, tensor)
        for node in self.nodes:
            builder.add_node(node.op, node.inputs, node.outputs, node.attributes, node.outputs[0])
        for name in self.outputs:
            builder.add_output(name)
        return builder.finish()


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes this one."""
    return sorted(range(len(order)), key=order.__getitem__)
