"""Converters that make, view, join and index tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from backplane.pytorch._graph import Graph, Unsupported, Value, inverse
from backplane.pytorch._sizes import Shape, Size, varies
from backplane.pytorch._table import converts

_END = 2**63 - 1


@converts("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", "_to_copy")
def _same(g: Graph, out: Value, x: Value, *_: Any) -> Value:
    return x


@converts("view.default", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
def _reshape(g: Graph, out: Value, x: Value, *_: Any) -> Value:
    return g.reshape(x, out.shape)


@converts("expand")
def _expand(g: Graph, out: Value, x: Value, *_: Any) -> Value:
    return g.expand(x, out.shape)


@converts("copy.default", "fill", "full_like")
def _fill(g: Graph, out: Value, x: Any, source: Any, *_: Any) -> Value:
    return g.expand(g.cast(source, out.dtype), out.shape)


@converts("full")
def _full(g: Graph, out: Value, shape: Shape, number: Any, *_: Any) -> Value:
    return _fill(g, out, None, number)


@converts("new_full")
def _new_full(g: Graph, out: Value, x: Value, shape: Shape, number: Any, *_: Any) -> Value:
    return _fill(g, out, None, number)


@converts("scalar_tensor")
def _scalar(g: Graph, out: Value, number: Any, *_: Any) -> Value:
    return g.cast(number, out.dtype)


@converts("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty")
def _zeros(g: Graph, out: Value, *_: Any) -> Value:
    return _fill(g, out, None, 0)


@converts("ones", "ones_like", "new_ones")
def _ones(g: Graph, out: Value, *_: Any) -> Value:
    return _fill(g, out, None, 1)


def _declared(g: Graph, x: Value, shape: Shape) -> Value:
    """States a shape that PyTorch's guards ensure, and that a plan could not work out."""
    return g.op("Reshape", x, g.ints(shape), allowzero=1) if any(map(varies, shape)) else x


def _range(g: Graph, out: Value, start: Any, step: Any) -> Value:
    """Counts in integers, so that the length is PyTorch's."""
    steps = g.op("Range", *(g.cast(n, torch.int64) for n in (0, out.shape[0], 1)))
    steps = _declared(g, steps, out.shape)
    whole = all(n.is_integer if varies(n) else isinstance(n, int) for n in (start, step))
    if not whole and not out.dtype.is_floating_point:
        raise Unsupported("it counts integers in fractions")
    y = steps if whole else g.cast(steps, torch.float64)
    y = y if step == 1 else g.op("Mul", y, g.cast(step, y.dtype))
    return y if start == 0 else g.op("Add", y, g.cast(start, y.dtype))


converts("arange.default")(lambda g, out, *_: _range(g, out, 0, 1))
converts("arange.start")(lambda g, out, start, *_: _range(g, out, start, 1))
converts("arange.start_step")(lambda g, out, start, end, step, *_: _range(g, out, start, step))


@converts("permute")
def _permute(g: Graph, out: Value, x: Value, order: list[int]) -> Value:
    return g.transpose(x, [axis % x.rank for axis in order])


@converts("t", "transpose.int")
def _swap(g: Graph, out: Value, x: Value, a: int = 0, b: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[a], order[b] = order[b], order[a]
    return g.transpose(x, order)


def _cut(g: Graph, x: Value, axis: int, start: Size, end: Size, step: Size = 1) -> Value:
    return g.op("Slice", x, *(g.ints([n]) for n in (start, end, axis, step)))


@converts("slice.Tensor")
def _slice(g: Graph, out: Value, x: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    if out.shape == x.shape:
        return x
    y = _cut(g, x, axis, 0 if start is None else start, _END if end is None else end, step)
    return _declared(g, y, out.shape)


@converts("select.int")
def _select(g: Graph, out: Value, x: Value, axis: int, index: Size) -> Value:
    return g.op("Gather", x, g.cast(index, torch.int64), axis=axis)


@converts("split.Tensor", "split_with_sizes")
def _split(g: Graph, out: list[Value], x: Value, sizes: Any, axis: int) -> list[Value]:
    lengths = g.ints([y.shape[axis] for y in out])
    return g.ops("Split", [x, lengths], [x.dtype] * len(out), axis=axis)


@converts("unbind.int")
def _unbind(g: Graph, out: list[Value], x: Value, axis: int) -> list[Value]:
    return [_select(g, y, x, axis, index) for index, y in enumerate(out)]


@converts("cat.default")
def _concatenate(g: Graph, out: Value, parts: list[Value], axis: int) -> Value:
    parts = [g.cast(x, out.dtype) for x in parts if 0 not in x.shape]
    return g.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]


@converts("stack.default")
def _stack(g: Graph, out: Value, parts: list[Value], axis: int) -> Value:
    shape = list(out.shape)
    shape[axis] = 1
    return _concatenate(g, out, [g.reshape(x, shape) for x in parts], axis)


@converts("repeat")
def _repeat(g: Graph, out: Value, x: Value, counts: list[Size]) -> Value:
    return g.op("Tile", g.reshape(x, (1,) * (out.rank - x.rank) + x.shape), g.ints(counts))


@converts("flip")
def _flip(g: Graph, out: Value, x: Value, axes: list[int]) -> Value:
    for axis in axes if x.rank else []:
        x = _cut(g, x, axis, -1, -_END, -1)
    return x


def _pad(g: Graph, x: Value, widths: list[Size], mode: str, fill: Value | None = None) -> Value:
    """PyTorch lists pairs from the last axis on; ONNX lists the starts and then the ends."""
    pairs = widths + [0] * (2 * x.rank - len(widths))
    if mode != "constant" and any(varies(n) or n < 0 for n in widths):
        raise Unsupported("its padding may be negative")
    return g.op("Pad", x, g.ints(pairs[-2::-2] + pairs[::-2]), fill, mode=mode)


@converts("constant_pad_nd")
def _constant_pad(g: Graph, out: Value, x: Value, widths: list[Size], fill: Any) -> Value:
    return _pad(g, x, widths, "constant", g.cast(fill, x.dtype))


for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(lambda g, out, x, widths: _pad(g, x, widths, "reflect"))
    converts(f"replication_pad{_rank}d")(lambda g, out, x, widths: _pad(g, x, widths, "edge"))

converts("tril")(lambda g, out, x, k: g.op("Trilu", x, g.cast(k, torch.int64), upper=0))
converts("triu")(lambda g, out, x, k: g.op("Trilu", x, g.cast(k, torch.int64), upper=1))


@converts("embedding")
def _embedding(g: Graph, out: Value, table: Value, indices: Value, *_: Any) -> Value:
    return g.op("Gather", table, indices, axis=0)


@converts("index_select")
def _index_select(g: Graph, out: Value, x: Value, axis: int, indices: Value) -> Value:
    return g.op("Gather", x, g.reshape(indices, indices.shape or (1,)), axis=axis)


@converts("gather")
def _gather(g: Graph, out: Value, x: Value, axis: int, indices: Value, *_: Any) -> Value:
    if not x.rank or not indices.rank:
        raise Unsupported("it indexes a scalar")
    return g.op("GatherElements", x, indices, axis=axis)


def _scatter(g: Graph, x: Value, axis: int, indices: Value, source: Any, reduction: str) -> Value:
    source = g.cast(source, x.dtype)
    if source.rank and source.shape != indices.shape:
        source = g.op("Slice", source, g.ints([0] * source.rank), g.ints(indices.shape))
    else:
        source = g.expand(source, indices.shape)
    return g.op("ScatterElements", x, indices, source, axis=axis, reduction=reduction)


converts("scatter.src", "scatter.value")(lambda g, out, *args: _scatter(g, *args, reduction="none"))  # type: ignore[misc]
converts("scatter_add")(lambda g, out, *args: _scatter(g, *args, reduction="add"))  # type: ignore[misc]


def _overwrite(g: Graph, x: Value, source: Value, axis: int, positions: Value) -> Value:
    """`x` with `source` at these positions of one axis."""
    axis %= x.rank
    order = [axis, *(other for other in range(x.rank) if other != axis)]
    rows = g.op("Unsqueeze", positions, g.ints([1]))
    updates = g.transpose(g.cast(source, x.dtype), order)
    moved = g.transpose(x, order)
    y = replace(g.op("ScatterND", moved, rows, updates), shape=moved.shape)
    return g.transpose(y, inverse(order))


@converts("slice_scatter")
def _slice_scatter(g: Graph, out: Value, x: Value, source: Value, axis: int, *span: Size) -> Value:
    if source.shape == x.shape:
        return source
    start, end, step = span
    every = _range(g, Value("", torch.int64, (x.shape[axis],)), 0, 1)
    positions = _cut(g, every, 0, 0 if start is None else start, _END if end is None else end, step)
    return _overwrite(g, x, source, axis, positions)


@converts("select_scatter")
def _select_scatter(g: Graph, out: Value, x: Value, source: Value, axis: int, index: Size) -> Value:
    shape = list(x.shape)
    shape[axis] = 1
    return _overwrite(g, x, g.reshape(source, shape), axis, g.ints([index]))


class _Indexing:
    """NumPy's advanced indexing, in terms of a tensor whose indexed axes are moved to the front."""

    def __init__(self, g: Graph, x: Value, indices: Sequence[Value | None]) -> None:
        given = [index for index in indices if index]
        if any(index.dtype in (torch.bool, torch.uint8) for index in given):
            raise Unsupported("it indexes by a mask")
        axes = [axis for axis, index in enumerate(indices) if index]
        rest = [axis for axis in range(x.rank) if axis not in axes]
        rank = max(index.rank for index in given)
        padded = [(1,) * (rank - index.rank) + index.shape for index in given]
        shape = [next((n for n in sizes if n != 1), 1) for sizes in zip(*padded, strict=True)]
        columns = [g.reshape(g.expand(g.cast(i, torch.int64), shape), [*shape, 1]) for i in given]
        self.points = g.op("Concat", *columns, axis=-1)
        self.order = axes + rest
        #: Of the selected elements, with the indices' axes first.
        self.shape = (*shape, *(x.shape[axis] for axis in rest))
        # Indexed axes that are adjacent stay in their place.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        places = list(range(len(self.shape)))
        #: From that order to PyTorch's.
        self.back = places[rank : rank + before] + places[:rank] + places[rank + before :]


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(g: Graph, out: Value, x: Value, indices: list[Value | None]) -> Value:
    where = _Indexing(g, x, indices)
    given = [index for index in indices if index]
    if len(given) == 1:
        return g.op("Gather", x, given[0], axis=where.order[0])
    y = g.op("GatherND", g.transpose(x, where.order), where.points)
    return g.transpose(replace(y, shape=where.shape), where.back)


@converts("index_put", "_unsafe_index_put")
def _index_put(
    g: Graph, out: Value, x: Value, indices: list[Value | None], source: Value, adds: bool
) -> Value:
    source, mask = g.cast(source, x.dtype), indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and not source.rank and not adds:
        mask = g.reshape(mask, mask.shape + (1,) * (x.rank - mask.rank))
        return g.op("Where", mask, source, x, dtype=x.dtype)
    where = _Indexing(g, x, indices)
    if source.rank > len(where.shape):
        source = g.reshape(source, source.shape[source.rank - len(where.shape) :])
    source = g.expand(source, [where.shape[axis] for axis in where.back])
    moved, updates = g.transpose(x, where.order), g.transpose(source, inverse(where.back))
    y = g.op("ScatterND", moved, where.points, updates, reduction="add" if adds else "none")
    return g.transpose(replace(y, shape=moved.shape), inverse(where.order))
