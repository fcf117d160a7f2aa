"""Products with 8-bit and 4-bit operands."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from plugins.cpu.case import Case

SIZES = [(1, 1, 1), (5, 7, 17), (13, 1601, 70), (223, 30, 33)]
BYTES = [np.uint8, np.int8]
INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))


def scales(case, *shape):
    return case.store(case.random.uniform(0.01, 0.02, shape), np.float32)


@pytest.mark.parametrize("a_dtype", BYTES)
@pytest.mark.parametrize("b_dtype", BYTES)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_integer_products_are_exact(rows, depth, columns, a_dtype, b_dtype):
    case = Case()
    a, a_zero = case.input(rows, depth, dtype=a_dtype), case.input(dtype=a_dtype)
    b, b_zeros = case.weight(depth, columns, dtype=b_dtype), case.weight(columns, dtype=b_dtype)
    case.check(case.op("MatMulInteger", a, b, a_zero, b_zeros))


def test_extreme_integers_do_not_saturate():
    case = Case()
    a, b = case.feed(np.full((2, 64), 255, np.uint8)), case.store(np.full((64, 3), -128, np.int8))
    [y] = case.check(case.op("MatMulInteger", a, b))
    assert (y == 64 * 255 * -128).all()


@pytest.mark.parametrize("spread", [2, 9, 25])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES[1:])
def test_small_weights_with_outliers_are_exact(rows, depth, columns, spread):
    """As trained weights are. On AVX2 they are summed in 16 bits, which 255 must not overflow."""
    case = Case()
    b = np.clip(spread * case.data((depth, columns)), -128, 127).astype(np.int8)
    b[case.random.random(b.shape) < 0.002] = 127
    b[:4, 0], b[-4:, 1] = -128, 127
    a = case.data((rows, depth), np.uint8)
    a[0], a[1], a[2] = 255, 255 * (b[:, 2] > 0), 255 * (b[:, 3] < 0)
    x = case.feed(a)
    small = case.op("MatMulInteger", x, case.store(b))
    y, _ = case.check(small, case.op("MatMulInteger", x, case.weight(depth, 9, dtype=np.int8)))
    np.testing.assert_array_equal(y, a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("weight", [8, -8, 16, -16, 17, -17, 64, -64])
def test_sums_at_the_edge_of_16_bits_are_exact(weight):
    case = Case()
    b = np.full((200, 3), weight, np.int8)
    b[100] += np.sign(weight)
    a = case.feed(np.full((2, 200), 255, np.uint8))
    [y] = case.check(case.op("MatMulInteger", a, case.store(b)))
    assert (y == 255 * (200 * weight + np.sign(weight))).all()


def dynamic_layer(case, quantized, depth, columns, per_column=False):
    codes, scale, zero = quantized
    shape = (columns,) if per_column else ()
    weights, zeros = case.weight(depth, columns, dtype=np.int8), case.store(np.zeros(shape, "i1"))
    sums = case.op(
        "Cast", case.op("MatMulInteger", codes, weights, zero, zeros), to=TensorProto.FLOAT
    )
    scaled = case.op("Mul", sums, case.op("Mul", scale, scales(case, *shape)))
    return case.op("Add", case.weight(columns), scaled)


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_dynamic_quantisation_joins_its_products(rows, depth, columns):
    case = Case()
    quantized = case.node("DynamicQuantizeLinear", 3, case.input(2, rows, depth))
    first = case.op("Gelu", dynamic_layer(case, quantized, depth, columns))
    case.check(first, dynamic_layer(case, quantized, depth, 5, per_column=True))


@pytest.mark.parametrize("value", [0, 3, -3])
def test_dynamic_quantisation_takes_a_flat_input(value):
    case = Case()
    quantized = case.node("DynamicQuantizeLinear", 3, case.feed(np.full((2, 9), value, "f4")))
    case.check(dynamic_layer(case, quantized, 9, 4))


def test_codes_that_are_needed_elsewhere_are_still_made():
    case = Case()
    quantized = case.node("DynamicQuantizeLinear", 3, case.input(3, 9))
    case.check(dynamic_layer(case, quantized, 9, 4), quantized[0], in_kernels=None)


@pytest.mark.parametrize("a_dtype", BYTES)
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_gemm_between_dequantised_operands_is_one_kernel(transposed, per_column, a_dtype):
    case = Case()
    a = case.op(
        "DequantizeLinear",
        case.input(9, 37, dtype=a_dtype),
        scales(case),
        case.weight(dtype=a_dtype),
    )
    shape = (70,) if per_column else ()
    codes = case.weight(*((70, 37) if transposed else (37, 70)), dtype=np.int8)
    zeros = case.weight(*shape, dtype=np.int8)
    b = case.op("DequantizeLinear", codes, scales(case, *shape), zeros, axis=1 - transposed)
    case.check(case.op("Gemm", a, b, case.weight(70), transB=transposed))


@pytest.mark.parametrize("dtype", [*BYTES, INT4, UINT4])
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("spread", ["tensor", "column", "row", "block"])
@pytest.mark.parametrize("rows", [1, 7])
def test_dequantised_weights_are_right_however_their_scales_lie(rows, spread, transposed, dtype):
    case = Case()
    depth, columns = 203, 70
    shape, attributes = {
        "tensor": ((), {}),
        "column": ((columns,), {"axis": 1 - transposed}),
        "row": ((depth,), {"axis": transposed}),
        "block": ((4, columns), {"axis": transposed, "block_size": 64}),
    }[spread]

    def codes(shape):
        return case.store(case.data(shape, np.int8).astype(dtype))

    order = -1 if transposed else 1
    parts = codes((depth, columns)[::order]), scales(case, *shape[::order]), codes(shape[::order])
    weights = case.op("DequantizeLinear", *parts, **attributes)
    case.check(case.op("Gemm", case.input(rows, depth), weights, transB=transposed))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", [None, np.uint8, np.float32])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block"), [(1, 75, 430, 16), (9, 384, 33, 128)]
)
def test_matmul_n_bits_joins_its_layer(rows, depth, columns, block, zero_points, bits):
    case = Case()
    blocks = -(-depth // block)
    codes = case.weight(columns, blocks, block * bits // 8, dtype=np.uint8)
    count = -(-blocks * bits // 8) if zero_points == np.uint8 else blocks
    zeros = case.weight(columns, count, dtype=zero_points) if zero_points else ""
    operands = case.input(2, rows, depth), codes, scales(case, columns, blocks), zeros, ""
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    y = case.op("com.microsoft::MatMulNBits", *operands, case.weight(columns), **attributes)
    case.check(case.op("Relu", y))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("form", ["QLinearMatMul", "QDQ"])
def test_a_quantised_result_rounds_to_even_and_saturates(form, dtype):
    """Scales are powers of two, so that every order of the arithmetic is exact."""
    case = Case()
    a = case.input(9, 7, dtype=dtype), case.store(0.5, "f4"), case.weight(dtype=dtype)
    steps = case.store(2.0 ** case.random.integers(-8, 0, 70), "f4")
    b = case.weight(7, 70, dtype=np.int8), steps, case.weight(70, dtype=np.int8)
    y = case.store(2, "f4"), case.weight(dtype=dtype)
    if form == "QDQ":
        product = case.op(
            "MatMul", case.op("DequantizeLinear", *a), case.op("DequantizeLinear", *b)
        )
        case.check(case.op("QuantizeLinear", product, *y))
    else:
        case.check(case.op(form, *a, *b, *y))
