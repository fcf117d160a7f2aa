"""Converts one ATen node, or says why it has to stay in PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from backplane import Error, Plan, Runtime
from backplane.pytorch import _elementwise, _layers, _movement, _reductions  # noqa: F401
from backplane.pytorch._graph import DTYPES, Graph, Unsupported, Value
from backplane.pytorch._sizes import expression, memory_order, varies
from backplane.pytorch._table import CONVERTERS, Converter

#: PyTorch's kernels for these are far faster than the reference plugin's.
_HEAVY = {"Attention", "Conv", "ConvTranspose", "MatMul"}


def is_known(number: Any, symbols: Collection[Any]) -> bool:
    """Whether this is a number that the graph's integer inputs decide."""
    found = expression(number)
    if varies(found):
        return all(symbol in symbols for symbol in found.free_symbols)
    return isinstance(found, int | float)


def describe(tensor: torch.Tensor) -> Value:
    """A value with no name, of this dtype and shape."""
    return Value("", tensor.dtype, tuple(expression(size) for size in tensor.shape))


def _layout(tensor: torch.Tensor) -> list[Any]:
    """What decides which element is where. The stride of an axis of length 1 does not."""
    shape, strides = describe(tensor).shape, [expression(step) for step in tensor.stride()]
    steps = [step for size, step in zip(shape, strides, strict=True) if size != 1]
    return [shape, steps, expression(tensor.storage_offset())]


def _converter(node: fx.Node) -> Converter:
    target: Any = node.target
    if target is torch.ops.prims.convert_element_type.default:
        return CONVERTERS["_to_copy"]
    if target is torch.ops.aten.as_strided.default:
        if _layout(node.meta["val"]) != _layout(node.all_input_nodes[0].meta["val"]):
            raise Unsupported("it depends on how its input lies in memory")
        return CONVERTERS["alias"]
    if isinstance(target, torch._ops.OpOverload) and target.namespace == "aten":
        if torch.Tag.nondeterministic_seeded in target.tags and "attention" not in str(target):
            raise Unsupported("it draws from PyTorch's random numbers")
        name = str(target).removeprefix("aten.")
        found = CONVERTERS.get(name) or CONVERTERS.get(name.partition(".")[0])
        if found and not target._schema.is_mutable:
            return found
    raise Unsupported("there is no converter for it")


def _arguments(node: fx.Node) -> list[Any]:
    """All that the schema has, by position."""
    rest = node.target._schema.arguments[len(node.args) :]  # type: ignore[union-attr]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def convert(g: Graph, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """Adds the node to the graph. Returns its value, or the list of them."""

    def operand(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [operand(each) for each in x]
        if not isinstance(x, fx.Node):
            return x
        example = x.meta["val"]
        return value_of(x) if isinstance(example, torch.Tensor) else expression(example)

    def finish(y: Value, out: Value) -> Value:
        return replace(g.cast(y, out.dtype), shape=out.shape)

    if node.target is operator.getitem:
        return value_of(node.all_input_nodes[0])[node.args[1]]
    converter, example = _converter(node), node.meta["val"]
    operands = operand(_arguments(node))
    g.scope = node.name
    if not isinstance(example, torch.Tensor):
        outs = [describe(each) for each in example]
        return [finish(*pair) for pair in zip(converter(g, outs, *operands), outs, strict=False)]
    out = describe(example)
    if 0 in out.shape:
        return g.expand(g.cast(0, out.dtype), out.shape)
    return finish(converter(g, out, *operands), out)


class Checker:
    """Finds the nodes of one graph that can be converted, by converting and planning each alone."""

    def __init__(self, runtime: Runtime, symbols: Collection[Any]) -> None:
        self._runtime = runtime
        self._symbols = symbols
        self._reasons: dict[str, str] = {}
        # A wrong option must raise here, and not pass for a refusal of every node.
        g = Graph()
        g.output(g.input(torch.float32, ()))
        self._plan(g)

    def reason(self, node: fx.Node, is_view: bool) -> str:
        """Why the node has to stay in PyTorch, or ""."""
        try:
            _converter(node)
            for source in node.all_input_nodes:
                self._check(source.meta.get("val"))
            example = node.meta.get("val")
            for result in example if isinstance(example, list | tuple) else [example]:
                self._check(result)
                if not isinstance(result, torch.Tensor):
                    raise Unsupported("it gives a number")
                if not is_view and (
                    memory_order(result) is None or expression(result.storage_offset()) != 0
                ):
                    raise Unsupported("its result is part of a larger tensor")
        except Unsupported as refusal:
            return str(refusal)
        # Most nodes are repeats of one in an earlier layer.
        form = fx.node.map_arg((node.args, node.kwargs), lambda x: self._form(x.meta["val"]))
        key = repr((node.target, form, self._used(node)))
        if key not in self._reasons:
            try:
                self._try(node)
                self._reasons[key] = ""
            except Unsupported as refusal:
                self._reasons[key] = str(refusal)
            except Error as error:
                self._reasons[key] = "Backplane refuses it: " + " ".join(str(error).split())
        return self._reasons[key]

    @staticmethod
    def _form(example: Any) -> Any:
        return describe(example) if isinstance(example, torch.Tensor) else expression(example)

    @staticmethod
    def _used(node: fx.Node) -> list[Any]:
        """Which of its several results are read."""
        return [user.args[1] for user in node.users if user.target is operator.getitem]

    def _check(self, example: Any) -> None:
        if not isinstance(example, torch.Tensor):
            if not is_known(example, self._symbols):
                raise Unsupported("it takes a number that depends on data")
        elif example.device.type != "cpu":
            raise Unsupported(f"it has a tensor on {example.device}")
        elif example.dtype not in DTYPES:
            raise Unsupported(f"it has a tensor of {example.dtype}")
        elif example.layout != torch.strided or example.is_neg():
            raise Unsupported("it has a tensor that is not a plain array")
        elif not all(is_known(size, self._symbols) for size in example.shape):
            raise Unsupported("it has a shape that depends on data")

    def _plan(self, g: Graph) -> Plan:
        return self._runtime.plan(g.model({}), {"strict": False})

    def _try(self, node: fx.Node) -> None:
        g = Graph()

        def new_input(source: fx.Node) -> Value:
            x = describe(source.meta["val"])
            return g.input(x.dtype, x.shape)

        results = convert(g, node, new_input)
        if isinstance(results, list):
            if any(index >= len(results) for index in self._used(node)):
                raise Unsupported("only its first result can be converted, and another is read")
        else:
            results = [results]
        for result in results:
            g.output(result)
        g.prune()
        if any(0 in x.shape for x in g.inputs.values()) and 0 not in results[0].shape:
            raise Unsupported("it reads an empty tensor")
        for each in self._plan(g).nodes:
            if each.op in _HEAVY and (each.device, each.how) == ("reference:0", "rerouted"):
                raise Unsupported(f"Backplane has only a slow {each.op} for {each.dtype}")
