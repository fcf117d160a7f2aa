"""Conversions and integer arithmetic at the edges of each dtype, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from plugins.reference.one_node import OneNode

MINIFLOATS = [
    np.float16,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float6_e2m3fn,
    ml_dtypes.float6_e3m2fn,
    ml_dtypes.float4_e2m1fn,
]
INTEGERS = [np.int8, np.int32, np.int64, np.uint8, np.uint32, np.uint64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits)
    return codes.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


@pytest.mark.parametrize("dtype", MINIFLOATS)
def test_every_code_of_a_narrow_float_widens_exactly(dtype):
    x = every_value(dtype)
    OneNode("Cast", [x], opset=28, to=TensorProto.FLOAT).assert_gives(x.astype(np.float32))


@pytest.mark.parametrize("dtype", MINIFLOATS)
def test_narrowing_rounds_every_tie_to_even(dtype):
    exact = np.unique(every_value(dtype).astype(np.float32))
    exact = exact[np.isfinite(exact)]
    ties = exact[:-1] / 2 + exact[1:] / 2
    beside = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    x = np.concatenate([exact, ties, *beside, exact[[0, -1]] * 2])
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    OneNode("Cast", [x], opset=28, to=to, saturate=0).assert_gives(x.astype(dtype))


def edge_pairs(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, low + 1, max(low, -7), max(low, -1), 0, 1, 3, high - 1, high], dtype)
    return edges[:, None], edges[None, :]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Add", np.add),
        ("Sub", np.subtract),
        ("Mul", np.multiply),
        ("Mod", np.mod),
        ("Max", np.maximum),
        ("Less", np.less),
    ],
)
def test_integers_wrap_and_keep_their_order(op, function, dtype):
    a, b = edge_pairs(dtype)
    OneNode(op, [a, b]).assert_gives(function(a, b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_truncates_and_never_traps(dtype):
    a, b = edge_pairs(dtype)
    OneNode("Div", [a, b]).assert_gives((a - np.fmod(a, b)) // b)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_integers_lose_no_digit(dtype):
    high = np.iinfo(dtype).max
    x = np.array([[high - 1, 5, high, high - 2]], dtype)
    OneNode("ArgMax", [x], axis=1).assert_gives(np.array([[2]]))
    OneNode("ReduceMax", [x]).assert_gives(x.max(keepdims=True))
    OneNode("ReduceSum", [x]).assert_gives(x.sum(keepdims=True))
    OneNode("MatMul", [x, x.T]).assert_gives(x @ x.T)
    OneNode("TopK", [x, [2]], 2).assert_gives(x[:, [2, 0]], np.array([[2, 0]]))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2])
def test_packed_elements_are_transposed_one_by_one(dtype):
    x = np.random.default_rng(0).integers(-8, 8, (131, 67)).astype(dtype)
    OneNode("Transpose", [x], opset=25).assert_gives(x.T)


def test_sums_over_nothing_are_zero():
    a, b = np.zeros((3, 0), np.float32), np.zeros((0, 5), np.float32)
    bias = np.arange(5, dtype=np.float32)
    OneNode("MatMul", [a, b]).assert_gives(a @ b)
    OneNode("Gemm", [a, b, bias]).assert_gives(a @ b + bias)
    OneNode("Einsum", [a, b], equation="ij,jk").assert_gives(a @ b)
    OneNode("ReduceSum", [a, [1]]).assert_gives(a.sum(1, keepdims=True))
    OneNode("NonZero", [a]).assert_gives(np.zeros((2, 0), np.int64))
    OneNode("Concat", [b, bias[None]], axis=0).assert_gives(bias[None])


GGUF_BLOCKS = {
    32: {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "mxfp4": 17}
    | {"iq4_nl": 18},
    64: {"nvfp4": 36, "q2_0": 18},
    128: {"q1_0": 18},
    256: {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292}
    | {"iq4_xs": 136, "tq1_0": 54, "tq2_0": 66},
}


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [(name, count, size) for count, sizes in GGUF_BLOCKS.items() for name, size in sizes.items()],
)
def test_gguf_blocks_decode_as_in_the_onnx_package(name, elements, size):
    x = np.random.default_rng(0).integers(0, 256, 200 * size, np.uint8)
    node = OneNode("DequantizePacked", [x], opset=29, format=f"gguf:{name}", shape=[200, elements])
    node.assert_gives(*ReferenceEvaluator(node.model).run(None, node.inputs))


def test_a_large_integer_is_rounded_to_f32_once():
    just_past_a_tie = np.int64([2**60 + 2**36 + 1])
    node = OneNode("Cast", [just_past_a_tie], to=TensorProto.FLOAT)
    node.assert_gives(np.float32([2**60 + 2**37]))


def test_an_output_that_nothing_reads_leaves_the_others_right():
    x = np.float32([3, 9, 3, 1])
    for node, expected in [
        (OneNode("TopK", [x, [2]], 2), np.int64([1, 0])),
        (OneNode("Unique", [x], 2), np.int64([3, 0, 1])),
        (OneNode("Split", [x, [1, 3]], 2), x[1:]),
        (OneNode("MaxPool", [x[None, None]], 2, kernel_shape=[3]), np.int64([[[1, 1]]])),
    ]:
        del node.model.graph.output[0]
        node.assert_gives(expected)
