"""Converters that work along axes."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from backplane.pytorch._graph import Graph, Unsupported, Value
from backplane.pytorch._table import arithmetic, converts


def _axes(x: Value, axes: Any) -> list[int]:
    """None and an empty list both mean all."""
    listed = [axes] if isinstance(axes, int) else axes
    return sorted(axis % x.rank for axis in listed or range(x.rank)) if x.rank else []


def _along(g: Graph, op: str, x: Value, axes: list[int], keep: bool) -> Value:
    return g.op(op, x, g.ints(axes), keepdims=int(keep), noop_with_empty_axes=1)


def _reduce(op: str, g: Graph, out: Value, x: Value, *args: Any) -> Value:
    """An overload without axes has at most a dtype, which `out` has too."""
    axes, keep = args[:2] if len(args) > 1 else (None, False)
    x = g.cast(g.cast(x, out.dtype), arithmetic(out.dtype))
    if op == "ReduceMean" and x.rank == 4 and _axes(x, axes) == [2, 3]:
        pooled = g.op("GlobalAveragePool", x)
        return pooled if keep else g.op("Flatten", pooled)
    return _along(g, op, x, _axes(x, axes), keep)


converts("sum.default", "sum.dim_IntList")(functools.partial(_reduce, "ReduceSum"))
converts("mean.default", "mean.dim")(functools.partial(_reduce, "ReduceMean"))
converts("prod.default", "prod.dim_int")(functools.partial(_reduce, "ReduceProd"))
converts("amax", "max.default")(functools.partial(_reduce, "ReduceMax"))
converts("amin", "min.default")(functools.partial(_reduce, "ReduceMin"))


def _truth(op: str, g: Graph, out: Value, x: Value, axes: Any = None, keep: bool = False) -> Value:
    return _along(g, op, g.cast(x, torch.bool), [] if axes == [] else _axes(x, axes), keep)


converts("any")(functools.partial(_truth, "ReduceMax"))
converts("all")(functools.partial(_truth, "ReduceMin"))


def _position(op: str, g: Graph, out: Any, x: Value, axis: int | None, keep: bool) -> Value:
    """Of the first extreme element, where NaN is the most extreme."""
    if axis is None or not x.rank:
        flat = _position(op, g, out, g.reshape(x, [math.prod(x.shape)]), 0, False)
        return g.reshape(flat, [1] * x.rank if keep else [])
    find = functools.partial(g.op, dtype=torch.int64, axis=axis, keepdims=int(keep))
    found = find(op, g.cast(x, arithmetic(x.dtype)))
    if not x.dtype.is_floating_point:
        return found
    nan = g.op("IsNaN", x, dtype=torch.bool)
    first = find("ArgMax", g.cast(nan, torch.uint8))
    return g.op("Where", _along(g, "ReduceMax", nan, [axis], keep), first, found, dtype=torch.int64)


def _extreme(kind: str, g: Graph, out: list[Value], x: Value, *args: Any) -> list[Value]:
    return [
        _reduce(f"Reduce{kind}", g, out[0], x, *args),
        _position(f"Arg{kind}", g, out, x, *args),
    ]


for _kind in ("Max", "Min"):
    converts(f"arg{_kind.lower()}")(functools.partial(_position, f"Arg{_kind}"))
    converts(f"{_kind.lower()}.dim")(functools.partial(_extreme, _kind))


@converts("var_mean.correction")
def _moments(g: Graph, out: Any, x: Value, axes: Any, correction: Any, keep: bool) -> list[Value]:
    x, axes = g.cast(x, arithmetic(x.dtype)), _axes(x, axes)
    centred = g.op("Sub", x, _along(g, "ReduceMean", x, axes, True))
    squares = _along(g, "ReduceSum", g.op("Mul", centred, centred), axes, keep)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    divisor = g.op("Relu", g.cast(count, x.dtype))
    return [g.op("Div", squares, divisor), _along(g, "ReduceMean", x, axes, keep)]


converts("var.correction")(lambda g, *args: _moments(g, *args)[0])
converts("std.correction")(lambda g, *args: g.op("Sqrt", _moments(g, *args)[0]))


@converts("linalg_vector_norm")
def _norm(g: Graph, out: Value, x: Value, order: Any, axes: Any, keep: bool, *_: Any) -> Value:
    if order not in (1, 2) or not x.rank:
        raise Unsupported("it is not the 1-norm or 2-norm of a vector")
    return _reduce(f"ReduceL{int(order)}", g, out, x, axes, keep)


@converts("cumsum")
def _running_sum(g: Graph, out: Value, x: Value, axis: int, *_: Any) -> Value:
    x = g.cast(g.cast(x, out.dtype), arithmetic(out.dtype))
    return g.op("CumSum", x, g.cast(axis, torch.int64)) if x.rank else x


converts("_softmax")(lambda g, out, x, axis, _: g.op("Softmax", g.cast(x, out.dtype), axis=axis))
converts("_log_softmax")(
    lambda g, out, x, axis, _: g.op("LogSoftmax", g.cast(x, out.dtype), axis=axis)
)


@converts("_safe_softmax")
def _safe_softmax(g: Graph, out: Value, x: Value, axis: int, *_: Any) -> Value:
    """A row that is all -inf gives zeros."""
    x = g.cast(x, out.dtype)
    hidden = g.op("Equal", x, g.cast(-math.inf, x.dtype), dtype=torch.bool)
    empty = _along(g, "ReduceMin", hidden, [axis], True)
    return g.op("Where", empty, g.cast(0, x.dtype), g.op("Softmax", x, axis=axis), dtype=x.dtype)
