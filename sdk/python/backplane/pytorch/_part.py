"""Runs one converted part on PyTorch's own memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from backplane import Program, Runtime
from backplane.pytorch import _report
from backplane.pytorch._graph import Graph
from backplane.pytorch._sizes import Shape, evaluate
from backplane.pytorch._weights import Programs


@dataclass(frozen=True)
class Input:
    name: str
    #: The graph takes the axes in this order, which is that of the tensor's memory.
    order: tuple[int, ...]
    is_weight: bool

    def share(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copies only a tensor whose elements overlap or leave gaps."""
        return tensor.detach().permute(self.order).contiguous()


@dataclass(frozen=True)
class Output:
    dtype: torch.dtype
    shape: Shape
    #: As for an input. It gives the result the strides that eager mode would.
    order: tuple[int, ...]


class Part:
    def __init__(
        self,
        runtime: Runtime,
        graph: Graph,
        symbols: list[Any],
        inputs: list[Input],
        outputs: list[Output],
    ) -> None:
        self._graph, self._symbols, self._inputs, self._outputs = graph, symbols, inputs, outputs
        self._resolve = functools.lru_cache(maxsize=512)(self._evaluate)

        def build(weights: dict[int, torch.Tensor]) -> Program:
            shared = {inputs[i].name: inputs[i].share(tensor) for i, tensor in weights.items()}
            return runtime.compile(graph.model(shared))

        self._programs = Programs(build, [x.is_weight for x in inputs])

    def _evaluate(self, values: Sequence[int]) -> tuple[dict[str, Any], list[list[int]]]:
        """The numbers that the graph is fed, and the outputs' shapes."""
        number = functools.cache(lambda size: evaluate(size, self._symbols, values))
        numbers = {
            x.name: torch.tensor([number(size)], dtype=x.dtype, device="cpu")
            for size, x in self._graph.numbers.items()
        }
        return numbers, [[number(size) for size in y.shape] for y in self._outputs]

    def run(self, *args: Any) -> list[torch.Tensor]:
        """Takes the symbols' values and then the inputs."""
        count = len(self._symbols)
        (numbers, shapes), tensors = self._resolve(args[:count]), args[count:]
        program, fed = self._programs.find(tensors)
        feeds = {self._inputs[i].name: self._inputs[i].share(tensors[i]) for i in fed}
        results = [
            torch.empty_permuted(shape, y.order, dtype=y.dtype, device="cpu")
            for y, shape in zip(self._outputs, shapes, strict=True)
        ]
        targets = [x.permute(y.order) for x, y in zip(results, self._outputs, strict=True)]
        program.run(feeds | numbers, outputs=targets)
        if report := _report.current.get():
            report.plans.append(program.plan())
        return results
