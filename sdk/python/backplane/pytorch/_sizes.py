"""Sizes that vary between calls, as SymPy expressions of the graph's integer inputs.

Comparing PyTorch's own symbolic numbers adds a guard, and so a recompilation. Comparing
expressions does not: two are equal only if they are so in every call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import sympy
import torch

#: An int, or an expression.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]


def expression(number: Any) -> Any:
    """A symbolic number as an expression, or as a plain number if it cannot vary."""
    if not isinstance(number, torch.SymInt | torch.SymFloat):
        return number
    found = number.node.expr
    if found.free_symbols:
        return found
    return int(found) if isinstance(number, torch.SymInt) else float(found)


def varies(number: Any) -> bool:
    return isinstance(number, sympy.Basic) and bool(number.free_symbols)


def evaluate(number: Any, symbols: Sequence[Any], values: Sequence[int]) -> Any:
    if not isinstance(number, sympy.Basic):
        return number
    found = number.xreplace({s: sympy.Integer(v) for s, v in zip(symbols, values, strict=True)})
    return int(found) if number.is_integer else float(found)


def _example(number: Any) -> int:
    """Its value in the call being compiled."""
    return number.node.hint if isinstance(number, torch.SymInt) else number


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The axes from outermost to innermost. None if the elements overlap or leave gaps."""
    shape, strides = ([_example(n) for n in each] for each in (tensor.shape, tensor.stride()))
    if None in shape or None in strides:
        return None
    axes = range(len(shape))
    for order in (axes, sorted(axes, key=lambda axis: -strides[axis])):
        step, dense = 1, True
        for axis in reversed(order):
            dense &= shape[axis] == 1 or strides[axis] == step
            step *= shape[axis]
        if dense or step == 0:
            return tuple(order)
    return None
