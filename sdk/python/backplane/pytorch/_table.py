"""The table of converters.

A converter is called with the graph, a value `out` that has the result's dtype and shape, and then
every argument of the op's schema by position. For an op with several results, `out` is their list.
Tensors are values, and numbers that vary are expressions. What it returns is cast to `out`'s dtype.
It may return fewer results than the op has, and raises Unsupported for what it cannot do exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Converter = Callable[..., Any]
C = TypeVar("C", bound=Converter)

#: By ATen's name, with an overload ("max.dim") or for all of them ("add").
CONVERTERS: dict[str, Converter] = {}


def converts(*names: str) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def arithmetic(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which to compute a result of this one. PyTorch, too, widens 16-bit floats."""
    if dtype == torch.bool:
        return torch.int32
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
