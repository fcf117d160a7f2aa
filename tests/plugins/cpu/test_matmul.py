"""MatMul, Gemm, and the linear layers that cpu fuses."""

import numpy as np
import pytest
from onnx import TensorProto
from plugins.cpu.case import BF16, Case, has_bf16, needs_onednn

#: Rows, depth and columns around the edges of tiles, panels, slices and blocks of rows.
SIZES = [
    (1, 1, 1),
    (1, 97, 430),
    (5, 3, 17),
    (7, 385, 49),
    (13, 800, 64),
    (223, 30, 33),
    (131, 790, 20),
]
#: bf16 keeps 8 bits, and both operands and the result are rounded.
BF16_TOLERANCE = 3 * 2**-8


def linear(case, x, depth, columns, dtype=np.float32):
    product = case.op("MatMul", x, case.weight(depth, columns, dtype=dtype))
    return case.op("Add", case.weight(columns, dtype=dtype), product)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [*SIZES, (3, 0, 5)])
def test_products_are_right_at_every_edge_of_a_tile(rows, depth, columns, constant):
    case = Case()
    b = (case.weight if constant else case.input)(depth, columns)
    case.check(case.op("MatMul", case.input(rows, depth), b))


def test_every_tile_height_and_width_is_right():
    case = Case()
    weights = [case.weight(5, columns) for columns in (3, 16, 20, 48, 64)]
    inputs = [case.input(rows, 5) for rows in range(1, 7)]
    case.check(*[case.op("MatMul", x, w) for x in inputs for w in weights], in_kernels=len(inputs))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 40, 50), (2, 3, 50, 70)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((4, 5), (2, 5, 6)),
        ((2, 3, 4, 5), (5, 6)),
        ((5,), (2, 5, 6)),
        ((2, 4, 5), (5,)),
        ((5,), (5,)),
    ],
)
def test_batches_and_vectors_broadcast(a, b):
    case = Case()
    case.check(case.op("MatMul", case.input(*a), case.input(*b)))


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("c", [(), (70,), (9, 1), (9, 70)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_transposes_scales_and_broadcasts(trans_a, trans_b, c, constant):
    case = Case()
    operand = case.weight if constant else case.input
    a = case.input(*((37, 9) if trans_a else (9, 37)))
    b = operand(*((70, 37) if trans_b else (37, 70)))
    attributes = {"transA": trans_a, "transB": trans_b, "alpha": 0.5, "beta": -2.0}
    case.check(case.op("Gemm", a, b, operand(*c), **attributes))


ACTIVATIONS = {
    "relu": lambda c, y: c.op("Relu", y),
    "clip": lambda c, y: c.op("Clip", y, c.store(-1, "f4"), c.store(6, "f4")),
    "leaky": lambda c, y: c.op("LeakyRelu", y, alpha=0.3),
    "sigmoid": lambda c, y: c.op("Sigmoid", y),
    "tanh": lambda c, y: c.op("Tanh", y),
    "gelu": lambda c, y: c.op("Gelu", y),
    "gelu_tanh": lambda c, y: c.op("Gelu", y, approximate="tanh"),
    "swish": lambda c, y: c.op("Swish", y, alpha=1.5),
    "silu": lambda c, y: c.op("Mul", y, c.op("Sigmoid", y)),
    "quick_gelu": lambda c, y: c.op("Mul", c.op("Sigmoid", c.op("Mul", y, c.store(1.7, "f4"))), y),
    "hard_sigmoid": lambda c, y: c.op("HardSigmoid", y),
    "hard_swish": lambda c, y: c.op("HardSwish", y),
    "hard_gate": lambda c, y: c.op("Mul", y, c.op("HardSigmoid", y, alpha=0.3)),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bias_residual_and_activation_join_the_product(activation):
    case = Case()
    y = case.op("Add", linear(case, case.input(2, 7, 5), 5, 83), case.input(2, 7, 83))
    case.check(ACTIVATIONS[activation](case, y), tolerance=2e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_nan_and_survive_huge_values(activation):
    case = Case()
    x = case.feed(np.array([[np.nan], [1e30], [-1e30], [200], [-200], [0]], np.float32))
    y = ACTIVATIONS[activation](case, case.op("MatMul", x, case.store([[1, 0.5]], "f4")))
    assert np.isnan(case.check(y)[0][0]).all()


@pytest.mark.parametrize("shape", [(), (83,)])
def test_a_constant_factor_between_bias_and_residual_joins_the_product(shape):
    case = Case()
    y = case.op("Mul", linear(case, case.input(7, 5), 5, 83), case.weight(*shape))
    case.check(case.op("Add", y, case.input(7, 83)))


@pytest.mark.parametrize("rows", [1, 40, 150])
def test_siblings_are_one_product(rows):
    case = Case()
    x = case.input(rows, 48)
    case.check(*[linear(case, x, 48, columns) for columns in (70, 16, 129)])


def test_a_sibling_may_be_added_to_another():
    case = Case()
    x = case.input(5, 8)
    case.check(case.op("Add", linear(case, x, 8, 9), linear(case, x, 8, 9)), in_kernels=None)


def test_views_inside_a_layer_do_not_split_it():
    case = Case()
    flat = case.op("Gemm", case.input(6, 8), case.weight(10, 8), case.weight(10), transB=1)
    shaped = case.op("Reshape", flat, case.store([2, 3, 10]))
    case.check(case.op("Relu", case.op("Add", shaped, case.input(2, 3, 10))))


def test_a_sum_along_other_columns_is_not_taken_for_a_bias():
    case = Case()
    product = case.op("MatMul", case.input(4, 8), case.weight(8, 4))
    column = case.op("Add", product, case.weight(4, 1))
    folded = case.op(
        "Reshape", case.op("MatMul", case.input(4, 8), case.weight(8, 4)), case.store([4, 4, 1])
    )
    case.check(column, case.op("Add", folded, case.weight(4)), in_kernels=None)


@pytest.mark.parametrize(("rows", "others"), [(1, 5), (5, 1)])
def test_a_residual_that_turns_out_to_broadcast_is_still_right(rows, others):
    case = Case()
    y = linear(case, case.feed(case.data((rows, 8)), varying=1), 8, 9)
    case.check(case.op("Add", y, case.feed(case.data((others, 9)), varying=1)), in_kernels=None)


def test_a_layer_may_be_added_to_its_own_input():
    case = Case()
    x = linear(case, case.input(50, 8), 8, 200)
    y = linear(case, case.op("Add", linear(case, x, 200, 200), x), 200, 8)
    case.check(y, in_kernels=3)


def test_a_value_that_is_also_an_output_is_written():
    case = Case()
    y = linear(case, case.input(3, 8), 8, 9)
    case.check(y, case.op("Relu", y), in_kernels=None)


def test_one_weight_serves_two_layouts():
    case = Case()
    tied = case.weight(20, 20)
    y = case.op("Gemm", case.op("MatMul", case.input(3, 20), tied), tied, transB=1)
    case.check(case.op("MatMul", y, tied), in_kernels=3)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_narrow_weights_are_multiplied_in_f32(rows, depth, columns, dtype):
    case = Case()
    weights = case.op("Cast", case.weight(depth, columns, dtype=dtype), to=TensorProto.FLOAT)
    case.check(case.op("MatMul", case.input(rows, depth), weights))


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_bf16_tensors_are_summed_in_f32(rows, depth, columns, constant):
    case = Case()
    b = (case.weight if constant else case.input)(depth, columns, dtype=BF16)
    y = case.op("MatMul", case.input(rows, depth, dtype=BF16), b)
    case.check(y, tolerance=2**-7, in_kernels=None)


def test_bf16_precision_keeps_a_block_at_two_kernels():
    if not has_bf16():
        pytest.skip("this processor has no bf16 instructions")
    case = Case()
    x = case.input(2, 9, 33)
    y = case.op("Add", linear(case, case.op("Gelu", linear(case, x, 33, 130)), 130, 33), x)
    [narrow] = case.check(y, in_kernels=2, tolerance=BF16_TOLERANCE, precision="bf16")
    [exact] = case.check(y, in_kernels=2)
    assert np.abs(narrow - exact).max() > 1e-3


@pytest.mark.parametrize(
    ("a", "b"),
    [((5,), (5, 3)), ((2, 1, 13, 200), (3, 200, 70)), ((2, 200, 9), (9,)), ((3, 0), (0, 2))],
)
def test_products_in_f64(a, b):
    case = Case()
    y = case.op("MatMul", case.input(*a, dtype=np.float64), case.input(*b, dtype=np.float64))
    case.check(y, tolerance=1e-13)


def test_gemm_in_f64():
    case = Case()
    operands = (case.input(*shape, dtype=np.float64) for shape in ((30, 7), (19, 30), (7, 1)))
    case.check(case.op("Gemm", *operands, transA=1, transB=1, alpha=0.5, beta=3.0), tolerance=1e-13)


@pytest.mark.parametrize("rows", [1, 37])
@needs_onednn
def test_onednn_multiplies_any_number_of_rows(rows):
    case = Case()
    y = case.op("MatMul", case.feed(case.data((rows, 70)), varying=1), case.weight(70, 33))
    y = case.op("Add", case.weight(33), y)
    y = case.op("Gemm", y, case.weight(9, 33), case.weight(9), transB=1)
    case.check(case.op("Relu", y), in_kernels=3, **{"cpu.library": "onednn"})
