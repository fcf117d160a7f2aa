"""Work that stays on 8-bit codes between layers, and fused elementwise chains."""

import numpy as np
import pytest
from plugins.cpu.case import Case

BYTES = [np.uint8, np.int8]


def coding(case, scale, zero, dtype):
    """`zero` counts from the bottom of the dtype's range."""
    return case.store(scale, np.float32), case.store(zero + np.iinfo(dtype).min, dtype)


def real(case, shape, dtype, scale=0.04, zero=100):
    x = case.feed(case.data(shape, dtype), varying=1)
    return case.op("DequantizeLinear", x, *coding(case, scale, zero, dtype))


def coded(case, x, dtype, scale=0.03, zero=90):
    return case.op("QuantizeLinear", x, *coding(case, scale, zero, dtype))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("largest", [15, 60, 130, 255])
@pytest.mark.parametrize(
    ("channels", "size", "groups"), [(3, 3, 1), (44, 1, 1), (200, 1, 1), (32, 2, 2)]
)
def test_products_of_small_codes_are_exact(channels, size, groups, largest, dtype):
    """The size of the codes decides how long a 16-bit sum may run. Some pixels are the worst."""
    case = Case()
    w = np.clip(60 * case.data((36, channels // groups, size, size)), -128, 127).astype(np.int8)
    w[0], w[1] = 127, -128
    x = case.random.integers(0, largest + 1, (2, channels, 9, 11))
    x[0, :, :2, :3] = largest
    x[1, :, 5, 5] = 255
    lowest = np.iinfo(dtype).min
    operands = case.feed((x + lowest).astype(dtype)), case.store(w), case.store(lowest + 3, dtype)
    case.check(case.op("ConvInteger", *operands, group=groups))


@pytest.mark.parametrize("weight", [127, -128, 64, 33])
def test_every_size_of_code_is_exact_at_the_edge_of_16_bits(weight):
    case = Case()
    x = np.broadcast_to(np.arange(256, dtype=np.uint8).repeat(6), (1, 64, 1536)).copy()
    w = case.store(np.full((2, 64, 1), weight, np.int8))
    [y] = case.check(case.op("ConvInteger", case.feed(x), w))
    np.testing.assert_array_equal(y[0, 0], 64 * weight * x[0, 0].astype(np.int32))


@pytest.mark.parametrize("to", BYTES)
@pytest.mark.parametrize("dtype", BYTES)
def test_a_function_of_one_code_is_one_kernel(dtype, to):
    case = Case()
    x = real(case, (3, 1001), dtype)
    gate = coded(case, case.op("HardSigmoid", x), np.uint8, 1 / 256, 0)
    gate = case.op("DequantizeLinear", gate, *coding(case, 1 / 256, 0, np.uint8))
    case.check(coded(case, case.op("Mul", x, gate), to))


@pytest.mark.parametrize("other", [(2, 5, 700), (1, 5, 1), (700,)])
def test_a_product_of_codes_broadcasts(other):
    case = Case()
    y = case.op("Mul", real(case, (2, 5, 700), np.uint8), case.input(*other))
    case.check(coded(case, y, np.int8))


def test_a_chain_of_several_dtypes_is_one_kernel():
    case = Case()
    x, ids = case.input(7, 900), case.feed(case.random.integers(-9, 9, (7, 900)))
    y = case.op("Add", case.op("Cast", case.op("Abs", ids), to=1), case.weight(900))
    y = case.op("Where", case.op("Less", x, y), case.op("Exp", x), case.op("Mul", y, y))
    case.check(case.op("Clip", y, case.store(0.1, np.float32), case.store(30, np.float32)))


def test_a_chain_whose_lengths_turn_out_to_differ_broadcasts():
    case = Case()
    one, many = case.feed(case.data((1,)), varying=1), case.feed(case.data((3000,)), varying=1)
    case.check(case.op("Add", case.op("Tanh", one), case.op("Neg", many)))


def test_a_value_needed_outside_ends_a_chain():
    case = Case()
    inner = case.op("Exp", case.op("Neg", case.input(50)))
    case.check(case.op("Sqrt", case.op("Abs", inner)), inner, in_kernels=2)


@pytest.mark.parametrize("scale", [0.04, 0.07])
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op", ["Transpose", "Slice", "Pad", "Resize", "Concat", "Split"])
def test_moves_between_quantizers_are_one_kernel(op, dtype, scale):
    case = Case()
    x = real(case, (2, 6, 5, 40), dtype)
    ints = lambda *values: case.store(values, np.int64)  # noqa: E731
    results = {
        "Transpose": lambda: [case.op(op, x, perm=[0, 2, 3, 1])],
        "Slice": lambda: [case.op(op, x, ints(1), ints(5), ints(1), ints(2))],
        "Pad": lambda: [case.op(op, x, ints(0, 0, 1, 2, 0, 0, 3, 0))],
        "Resize": lambda: [case.op(op, x, "", case.store([1, 1, 2, 1.5], np.float32))],
        "Concat": lambda: [case.op(op, x, real(case, (2, 3, 5, 40), np.int8, 0.02, 7), axis=1)],
        "Split": lambda: case.node(op, 2, x, ints(2, 4), axis=1),
    }[op]()
    case.check(*(coded(case, y, dtype, scale, 100) for y in results))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("shape", [(2, 83, 3, 5), (1, 16, 30, 31)])
def test_codes_are_averaged(shape, dtype):
    case = Case()
    case.check(case.op("GlobalAveragePool", real(case, shape, dtype)), in_kernels=None)
