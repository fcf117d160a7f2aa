"""Converters for arithmetic, comparisons and activations."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from backplane.pytorch._graph import Graph, Unsupported, Value
from backplane.pytorch._sizes import varies
from backplane.pytorch._table import arithmetic, converts

#: Ops whose arguments are all operands.
_PLAIN = {
    "abs": "Abs",
    "acos": "Acos",
    "acosh": "Acosh",
    "asin": "Asin",
    "asinh": "Asinh",
    "atan": "Atan",
    "atanh": "Atanh",
    "clamp_max": "Min",
    "clamp_min": "Max",
    "cos": "Cos",
    "cosh": "Cosh",
    "erf": "Erf",
    "exp": "Exp",
    "expm1": "Expm1",
    "hardswish": "HardSwish",
    "log": "Log",
    "log1p": "Log1p",
    "maximum": "Max",
    "minimum": "Min",
    "mish": "Mish",
    "mul": "Mul",
    "neg": "Neg",
    "_prelu_kernel": "PRelu",
    "reciprocal": "Reciprocal",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "silu": "Swish",
    "sin": "Sin",
    "sinh": "Sinh",
    "sqrt": "Sqrt",
    "tan": "Tan",
    "tanh": "Tanh",
}
_ROUNDINGS = {"ceil": "Ceil", "floor": "Floor", "round.default": "Round"}
_COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}


def _operands(g: Graph, out: Value, *operands: Any) -> list[Value]:
    """PyTorch promotes tensors to the result's dtype, but keeps a number's precision."""
    promoted = [g.cast(x, out.dtype) if isinstance(x, Value) and x.rank else x for x in operands]
    return [g.cast(x, arithmetic(out.dtype)) for x in promoted]


def _plain(op: str, g: Graph, out: Value, *operands: Any) -> Value:
    return g.op(op, *_operands(g, out, *operands))


def _rounding(op: str, g: Graph, out: Value, x: Value) -> Value:
    return _plain(op, g, out, x) if x.dtype.is_floating_point else x


def _stand_in(x: Any) -> Any:
    """Something that PyTorch promotes as it does `x`."""
    if isinstance(x, Value):
        return torch.empty([1] * x.rank, dtype=x.dtype, device="meta")
    return (1 if x.is_integer else 1.0) if varies(x) else x


def _compare(op: str, g: Graph, out: Value, a: Any, b: Any) -> Value:
    common = torch.result_type(_stand_in(a), _stand_in(b))
    operands = [g.cast(g.cast(x, common), arithmetic(common)) for x in (a, b)]
    return g.op(op, *operands, dtype=torch.bool)


def _logical(op: str, g: Graph, out: Value, *operands: Any) -> Value:
    return g.op(op, *(g.cast(x, torch.bool) for x in operands))


def _bitwise(op: str, g: Graph, out: Value, *operands: Any) -> Value:
    prefix = "" if out.dtype == torch.bool else "Bitwise"
    return g.op(prefix + op, *(g.cast(x, out.dtype) for x in operands))


for _converter, _ops in [(_plain, _PLAIN), (_rounding, _ROUNDINGS), (_compare, _COMPARISONS)]:
    for _name, _op in _ops.items():
        converts(_name)(functools.partial(_converter, _op))
for _op in ("And", "Not", "Or", "Xor"):
    converts(f"logical_{_op.lower()}")(functools.partial(_logical, _op))
    converts(f"bitwise_{_op.lower()}")(functools.partial(_bitwise, _op))


@converts("ne")
def _not_equal(g: Graph, out: Value, a: Any, b: Any) -> Value:
    return g.op("Not", _compare("Equal", g, out, a, b))


def _scaled(op: str, g: Graph, out: Value, a: Any, b: Any, alpha: Any) -> Value:
    a, b, factor = _operands(g, out, a, b, alpha)
    return g.op(op, a, b if alpha == 1 else g.op("Mul", b, factor))


converts("add.Tensor", "add.Scalar")(functools.partial(_scaled, "Add"))
converts("sub.Tensor", "sub.Scalar")(functools.partial(_scaled, "Sub"))


@converts("rsub")
def _reversed_sub(g: Graph, out: Value, a: Any, b: Any, alpha: Any) -> Value:
    return _scaled("Sub", g, out, b, a, alpha)


@converts("trunc")
def _trunc(g: Graph, out: Value, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    negative = g.op("Less", x, g.cast(0, x.dtype), dtype=torch.bool)
    return g.op("Where", negative, g.op("Ceil", x), g.op("Floor", x), dtype=x.dtype)


@converts("sign")
def _sign(g: Graph, out: Value, x: Value) -> Value:
    """NaN gives 0."""
    above, below = (g.cast(_compare(op, g, out, x, 0), torch.int32) for op in ("Greater", "Less"))
    return g.op("Sub", above, below)


def _signs_differ(g: Graph, rest: Value, b: Value) -> Value:
    """Where a truncated division that left `rest` is one more than the floored one."""
    zero = g.cast(0, b.dtype)
    signs = [g.op("Less", x, zero, dtype=torch.bool) for x in (rest, b)]
    inexact = g.op("Not", g.op("Equal", rest, zero, dtype=torch.bool))
    return g.op("And", inexact, g.op("Xor", *signs))


@converts("div")
def _divide(g: Graph, out: Value, a: Any, b: Any, rounding: str | None = None) -> Value:
    a, b = _operands(g, out, a, b)
    quotient = g.op("Div", a, b)
    if rounding is None:
        return quotient
    if rounding == "trunc":
        return _trunc(g, out, g.cast(quotient, out.dtype))
    rest = g.op("Mod", a, b, fmod=1)
    excess = g.cast(_signs_differ(g, rest, b), a.dtype)
    if not a.dtype.is_floating_point:
        return g.op("Sub", quotient, excess)
    # The floor of the rounded quotient can be one too high: 1 // 0.1 is 9.
    floored = g.op("Round", g.op("Sub", g.op("Div", g.op("Sub", a, rest), b), excess))
    by_zero = g.op("Equal", b, g.cast(0, b.dtype), dtype=torch.bool)
    return g.op("Where", by_zero, quotient, floored, dtype=a.dtype)


@converts("floor_divide")
def _floor_divide(g: Graph, out: Value, a: Any, b: Any) -> Value:
    return _divide(g, out, a, b, "floor")


@converts("fmod")
def _fmod(g: Graph, out: Value, a: Any, b: Any) -> Value:
    return g.op("Mod", *_operands(g, out, a, b), fmod=1)


@converts("remainder")
def _remainder(g: Graph, out: Value, a: Any, b: Any) -> Value:
    a, b = _operands(g, out, a, b)
    rest = g.op("Mod", a, b, fmod=1)
    return g.op("Where", _signs_differ(g, rest, b), g.op("Add", rest, b), rest, dtype=a.dtype)


@converts("rsqrt")
def _rsqrt(g: Graph, out: Value, x: Value) -> Value:
    return g.op("Reciprocal", _plain("Sqrt", g, out, x))


@converts("pow")
def _power(g: Graph, out: Value, x: Any, exponent: Any) -> Value:
    if exponent == 0.5:
        return _plain("Sqrt", g, out, x)
    if exponent == -0.5:
        return _rsqrt(g, out, x)
    if out.dtype.is_floating_point:
        return _plain("Pow", g, out, x, exponent)
    if exponent not in (1, 2, 3):
        raise Unsupported("it is a power of integers")
    return functools.reduce(functools.partial(g.op, "Mul"), _operands(g, out, x) * exponent)


def _logarithm(base: int, g: Graph, out: Value, x: Value) -> Value:
    """In f64, so that a power of the base gives a whole number."""
    if out.dtype == torch.float64:
        raise Unsupported("it would be less exact in f64")
    wide = g.cast(x, torch.float64)
    return g.op("Div", g.op("Log", wide), g.cast(math.log(base), wide.dtype))


converts("log2")(functools.partial(_logarithm, 2))
converts("log10")(functools.partial(_logarithm, 10))


@converts("isnan")
def _is_nan(g: Graph, out: Value, x: Value) -> Value:
    return g.op(
        "IsNaN", x if x.dtype.is_floating_point else g.cast(x, torch.float32), dtype=out.dtype
    )


@converts("isinf")
def _is_inf(g: Graph, out: Value, x: Value) -> Value:
    return g.op(
        "IsInf", x if x.dtype.is_floating_point else g.cast(x, torch.float32), dtype=out.dtype
    )


@converts("where.self")
def _where(g: Graph, out: Value, condition: Value, a: Any, b: Any) -> Value:
    choices = [g.cast(x, out.dtype) for x in (a, b)]
    return g.op("Where", g.cast(condition, torch.bool), *choices, dtype=out.dtype)


@converts("masked_fill")
def _masked_fill(g: Graph, out: Value, x: Value, mask: Value, fill: Any) -> Value:
    return _where(g, out, mask, fill, x)


@converts("clamp", "hardtanh")
def _clamp(g: Graph, out: Value, x: Value, low: Any, high: Any) -> Value:
    (x,) = _operands(g, out, x)
    bounds = [None if bound is None else g.cast(bound, x.dtype) for bound in (low, high)]
    if all(n is None or (isinstance(n, int | float) and not math.isnan(n)) for n in (low, high)):
        return g.op("Clip", x, *bounds)
    for op, bound in zip(("Max", "Min"), bounds, strict=True):
        x = g.op(op, x, bound) if bound else x
    return x


@converts("gelu")
def _gelu(g: Graph, out: Value, x: Value, approximate: str) -> Value:
    return g.op("Gelu", x, approximate=approximate)


@converts("hardsigmoid")
def _hard_sigmoid(g: Graph, out: Value, x: Value) -> Value:
    return g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@converts("leaky_relu")
def _leaky_relu(g: Graph, out: Value, x: Value, slope: Any) -> Value:
    return g.op("LeakyRelu", x, alpha=slope * 1.0)
