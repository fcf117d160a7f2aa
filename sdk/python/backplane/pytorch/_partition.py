"""Splits a graph of ATen ops between Backplane and PyTorch.

Each node takes the earliest stage that its inputs allow. Even stages run in PyTorch and each odd
one is a part in Backplane, so there are as few parts as the dependencies permit.

A view has no stage: each side that reads one makes it from its base. So a transposed weight stays a
constant, and what PyTorch gets back shares memory exactly as it would have in eager mode.
"""

from __future__ import annotations

import functools
import operator
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import fx

from backplane import Runtime
from backplane.pytorch._convert import Checker, convert, describe, is_known
from backplane.pytorch._graph import Graph, inverse
from backplane.pytorch._part import Input, Output, Part
from backplane.pytorch._report import Fallback
from backplane.pytorch._sizes import evaluate, expression, memory_order, varies

_aten = torch.ops.aten


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is _aten._unsafe_view.default


def _keeps_its_turn(node: fx.Node) -> bool:
    """Whether it may draw random numbers or have another effect."""
    target: Any = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return isinstance(target, torch._ops.HigherOrderOperator)
    random = torch.Tag.nondeterministic_seeded in target.tags
    return random or target.namespace != "aten" or target._schema.is_mutable


def _source(node: fx.Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(frames[-1]) if frames else ""


def _order(node: fx.Node) -> tuple[int, ...]:
    example = node.meta["val"]
    return memory_order(example) or tuple(range(example.dim()))


class _Partition:
    def __init__(self, module: fx.GraphModule, constant: set[int], runtime: Runtime) -> None:
        self._module, self._runtime = module, runtime
        self._inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._weights = {node for index, node in enumerate(self._inputs) if index in constant}
        examples = {node: expression(node.meta.get("val")) for node in self._inputs}
        self._symbols = {x: node for node, x in examples.items() if isinstance(x, sympy.Symbol)}
        self._checker = Checker(runtime, self._symbols)
        self._stages: dict[fx.Node, int] = {}
        #: For each view, the node with a stage whose memory it shares.
        self._bases: dict[fx.Node, fx.Node] = {}
        self._last_effect = 0
        self.fallbacks: list[Fallback] = []
        #: The graph that PyTorch runs, and its counterpart of each node.
        self._outer = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}

    def _reads(self, node: fx.Node) -> list[fx.Node]:
        sources = [self._bases.get(source, source) for source in node.all_input_nodes]
        return [source for source in sources if source in self._stages]

    def _place(self, node: fx.Node) -> None:
        """Gives it a stage or a base. A number that the inputs decide needs neither."""
        if node.op == "get_attr":
            node.meta["val"] = operator.attrgetter(str(node.target))(self._module)
            self._weights.add(node)
        if node.op != "call_function":
            self._stages[node] = 0
            return
        if node.target is _aten._assert_tensor_metadata.default:
            return
        if is_known(node.meta.get("val"), self._symbols) and not _keeps_its_turn(node):
            return
        earliest = max((self._stages[source] for source in self._reads(node)), default=0)
        if node.target is operator.getitem:
            if base := self._bases.get(node.all_input_nodes[0]):
                self._bases[node] = base
            else:
                self._stages[node] = earliest
        elif reason := self._checker.reason(node, _is_view(node)):
            self._leave(node, earliest + earliest % 2, reason)
        elif _is_view(node):
            self._bases[node] = self._reads(node)[0]
        else:
            self._stages[node] = earliest | 1

    def _leave(self, node: fx.Node, stage: int, reason: str) -> None:
        if _keeps_its_turn(node):
            stage = self._last_effect = max(stage, self._last_effect)
        self._stages[node] = stage
        examples = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
        if any(isinstance(example, torch.Tensor | list | tuple) for example in examples):
            self.fallbacks.append(Fallback(str(node.target), reason, _source(node)))

    def _copy(self, node: fx.Node) -> fx.Node:
        if node in self._copies:
            return self._copies[node]
        if node in self._stages or node in self._bases:
            self._copies[node] = self._outer.node_copy(node, self._copy)
            return self._copies[node]
        # Reading a size from a tensor instead would make Backplane give that tensor out.
        number, symbols = expression(node.meta["val"]), list(self._symbols)

        @functools.lru_cache
        def compute(*values: int) -> Any:
            return evaluate(number, symbols, values)

        self._copies[node] = self._call(compute, [])
        return self._copies[node]

    def _call(self, function: Callable[..., Any], tensors: list[fx.Node]) -> fx.Node:
        """Calls it with the symbols' values and then the tensors."""

        def backplane_call(*args: Any) -> Any:
            return function(*args)

        arguments = [self._copy(node) for node in (*self._symbols.values(), *tensors)]
        return self._outer.call_function(backplane_call, tuple(arguments))

    def _add_part(self, nodes: list[fx.Node], results: list[fx.Node]) -> None:
        g = Graph()
        values: dict[fx.Node, Any] = {}
        sources: dict[fx.Node, Input] = {}

        def value_of(node: fx.Node) -> Any:
            if node in self._bases and node not in values:
                values[node] = convert(g, node, value_of)
            elif node not in values:
                x, order, g.scope = describe(node.meta["val"]), _order(node), node.name
                stored = g.input(x.dtype, tuple(x.shape[axis] for axis in order))
                is_weight = node in self._weights and not any(map(varies, x.shape))
                sources[node] = Input(stored.name, order, is_weight)
                values[node] = g.transpose(stored, inverse(order))
            return values[node]

        # The inputs come first, so that any node can read a size from their shapes.
        inside = set(nodes)
        for source in (x for node in nodes for x in self._reads(node) if x not in inside):
            if isinstance(source.meta["val"], torch.Tensor):
                value_of(source)
        for node in nodes:
            values[node] = convert(g, node, value_of)
        outputs = []
        for node in results:
            y, g.scope = values[node], node.name
            g.output(g.transpose(y, _order(node)))
            outputs.append(Output(y.dtype, y.shape, _order(node)))
        g.prune()
        sources = {node: x for node, x in sources.items() if x.name in g.inputs}
        part = Part(self._runtime, g, list(self._symbols), list(sources.values()), outputs)
        call = self._call(part.run, list(sources))
        for index, node in enumerate(results):
            self._copies[node] = self._outer.call_function(operator.getitem, (call, index))

    def build(self) -> Callable[..., Any]:
        *nodes, output = self._module.graph.nodes
        for node in nodes:
            self._place(node)
        crossing = set(self._reads(output))
        by_stage = defaultdict(list)
        for node, stage in self._stages.items():
            by_stage[stage].append(node)
            crossing.update(x for x in self._reads(node) if self._stages[x] != stage)
        for node in self._inputs:
            self._copy(node)
        for stage, members in sorted(by_stage.items()):
            if stage % 2 == 0:
                for node in members:
                    self._copy(node)
            elif results := [node for node in members if node in crossing]:
                self._add_part(members, results)
        self._outer.output(fx.node.map_arg(output.args[0], self._copy))
        return fx.GraphModule(self._module, self._outer).forward


def partition(
    module: fx.GraphModule, constant: set[int], runtime: Runtime
) -> tuple[Callable[..., Any], list[Fallback]]:
    """The graph as a function, and what it leaves to PyTorch. `constant` indexes its weights."""
    split = _Partition(module, constant, runtime)
    return split.build(), split.fallbacks
