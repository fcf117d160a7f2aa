"""Converters for products, convolutions, pools, norms and attention."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from backplane.pytorch._graph import Graph, Unsupported, Value
from backplane.pytorch._sizes import Shape, varies
from backplane.pytorch._table import converts

#: Swaps attention's axes of heads and tokens.
_BY_TOKEN = (0, 2, 1, 3)


def _product(g: Graph, a: Value, b: Value) -> Value:
    """ATen folds the leading axes of a product into one. This multiplies before the fold."""
    x, y = a.base or a, b.base or b
    if a.rank == 2 and x.rank > 2 and x.shape[-1] == a.shape[-1]:
        a = x
    elif a.rank == 3 and (x.shape, y.shape) == tuple(x.shape[:-2] + v.shape[1:] for v in (a, b)):
        a, b = x, y
    shape = a.shape[:-1] + (b.shape[-1:] if b.rank > 1 else ())
    return replace(g.op("MatMul", a, b), shape=shape)


@converts("mm.default", "bmm.default", "mv", "dot")
def _matmul(g: Graph, out: Value, a: Value, b: Value) -> Value:
    return g.reshape(_product(g, a, b), out.shape)


@converts("addmm.default", "baddbmm.default")
def _affine(g: Graph, out: Value, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    y = _product(g, a, b)
    if bias.rank > 1:
        y = g.reshape(y, out.shape)
    shape = y.shape
    if alpha != 1:
        y = g.op("Mul", y, g.cast(alpha, y.dtype))
    if beta != 0:
        y = g.op("Add", y, bias if beta == 1 else g.op("Mul", bias, g.cast(beta, y.dtype)))
    return g.reshape(replace(y, shape=shape), out.shape)


def _per_axis(numbers: list[int], rank: int) -> list[int]:
    return numbers * rank if len(numbers) == 1 else numbers


@converts("convolution")
def _convolution(g: Graph, out: Value, x: Value, w: Value, bias: Value | None, *args: Any) -> Value:
    strides, pads, dilations, transposed, extra, groups = args
    rank = w.rank - 2
    window = {
        "strides": _per_axis(strides, rank),
        "pads": _per_axis(pads, rank) * 2,
        "dilations": _per_axis(dilations, rank),
        "group": groups,
    }
    if transposed:
        return g.op("ConvTranspose", x, w, bias, output_padding=_per_axis(extra, rank), **window)
    return g.op("Conv", x, w, bias, **window)


def _pool(g: Graph, op: str, rank: int, x: Value, window: list[list[int]], **attrs: Any) -> Value:
    """`window` is the size, the strides and the padding. The batch axis is optional."""
    size, strides, pads = (_per_axis(each, rank) for each in window)
    batched = x if x.rank == rank + 2 else g.reshape(x, (1, *x.shape))
    y = g.op(op, batched, kernel_shape=size, strides=strides or size, pads=pads * 2, **attrs)
    return y if batched is x else g.op("Squeeze", y, g.ints([0]))


def _max_pool(rank: int, g: Graph, out: list[Value], x: Value, *args: Any) -> list[Value]:
    *window, dilations, ceil = args
    dilations = _per_axis(dilations, rank)
    return [_pool(g, "MaxPool", rank, x, window, dilations=dilations, ceil_mode=int(ceil))]


def _average_pool(rank: int, g: Graph, out: Value, x: Value, *args: Any) -> Value:
    *window, ceil, counts_pads, divisor = args
    if divisor is not None:
        raise Unsupported("it has a divisor of its own")
    flags = {"ceil_mode": int(ceil), "count_include_pad": int(counts_pads)}
    return _pool(g, "AveragePool", rank, x, window, **flags)


def _adaptive_pool(rank: int, g: Graph, out: Value, x: Value, *_: Any) -> Value:
    pairs = list(zip(x.shape[-rank:], out.shape[-rank:], strict=True))
    if any(varies(before) or varies(after) or before % after for before, after in pairs):
        raise Unsupported("its windows may differ in size")
    return _pool(g, "AveragePool", rank, x, [[a // b for a, b in pairs], [], [0]])


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    converts(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_pool, _rank))


def _or_filled(g: Graph, given: Value | None, number: int, like: Value, shape: Shape) -> Value:
    return given or g.expand(g.cast(number, like.dtype), shape)


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(g: Graph, out: list[Value], x: Value, *args: Any) -> list[Value]:
    scale, bias, mean, variance, _, epsilon = args
    scale, bias = (_or_filled(g, v, n, mean, mean.shape) for v, n in [(scale, 1), (bias, 0)])
    return [g.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)]


@converts("_native_batch_norm_legit.no_stats")
def _instance_norm(g: Graph, out: list[Value], x: Value, *args: Any) -> list[Value]:
    """ATen makes each instance a channel of a batch of one."""
    scale, bias, *_, epsilon = args
    if x.shape[0] != 1 or x.rank < 3:
        raise Unsupported("it takes statistics over a batch")
    x = g.cast(x, (scale or bias or x).dtype)
    scale, bias = (_or_filled(g, v, n, x, x.shape[1:2]) for v, n in [(scale, 1), (bias, 0)])
    return [g.op("InstanceNormalization", x, scale, bias, epsilon=epsilon)]


@converts("native_layer_norm")
def _layer_norm(g: Graph, out: list[Value], x: Value, shape: Shape, *args: Any) -> list[Value]:
    scale, bias, epsilon = args
    scale = _or_filled(g, scale, 1, bias or x, shape)
    x = g.cast(x, scale.dtype)
    return [g.op("LayerNormalization", x, scale, bias, axis=-len(shape), epsilon=epsilon)]


@converts("native_group_norm")
def _group_norm(g: Graph, out: list[Value], x: Value, *args: Any) -> list[Value]:
    scale, bias, *_, groups, epsilon = args
    x = g.cast(x, (scale or bias or x).dtype)
    scale, bias = (_or_filled(g, v, n, x, x.shape[1:2]) for v, n in [(scale, 1), (bias, 0)])
    return [g.op("GroupNormalization", x, scale, bias, num_groups=groups, epsilon=epsilon)]


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _attention(g: Graph, out: list[Value], q: Value, k: Value, v: Value, *args: Any) -> list[Value]:
    dropout, causal, mask, scale = args
    if dropout != 0:
        raise Unsupported("it draws from PyTorch's random numbers")
    if mask:
        # Attention hides the keys past the end of a short mask, where PyTorch broadcasts it.
        mask = g.expand(mask, (*mask.shape[:-2], q.shape[-2], k.shape[-2]))
    settings: dict[str, Any] = {"is_causal": int(causal)}
    if scale is not None:
        if varies(scale) or scale <= 0:
            q, scale = g.op("Mul", q, g.cast(scale, q.dtype)), 1
        settings["scale"] = float(scale)
    if any(x.order != _BY_TOKEN or varies(x.shape[1]) for x in (q, k, v)):
        return [g.op("Attention", q, k, v, mask, **settings)]
    # In the form [batch, length, heads * size], the transposes around it cancel.
    settings |= {"q_num_heads": q.shape[1], "kv_num_heads": k.shape[1]}
    tokens = [g.transpose(x, _BY_TOKEN) for x in (q, k, v)]
    merged = [g.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3])) for x in tokens]
    batch, heads, length, size = out[0].shape
    y = replace(
        g.op("Attention", merged[0], *merged[1:], mask, **settings),
        shape=(batch, length, heads * size),
    )
    return [g.transpose(g.reshape(y, (batch, length, heads, size)), _BY_TOKEN)]
