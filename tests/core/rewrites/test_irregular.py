"""Forms that ONNX forbids and ONNX Runtime runs give its results, whatever is known when."""

import numpy as np
import pytest
from onnx import helper
from support import library
from support.graphs import assert_matches_peer, floats, parse, run_peer, single

REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
SETUPS = [
    {"device": "reference"},
    {"device": "cpu", "guard": "on"},
    {"device": "cpu", "rewrite": "off"},
    {"device": "sim", "sim.devices": "1"},
]
THREE = np.array(3, np.float32)
IMAGE = floats(1, 2, 2, 6)


def ints(values):
    return np.array(values, np.int64)


def pools(op):
    yield op, [floats(1, 2, 1)], {"kernel_shape": [2]}
    yield op, [floats(1, 2, 1)], {"kernel_shape": [4], "strides": [2]}
    yield op, [floats(1, 2, 1)], {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}
    yield op, [floats(1, 2, 1)], {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID"}
    yield op, [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2]}
    yield op, [IMAGE], {"kernel_shape": [5, 2], "strides": [4, 3], "pads": [1, 0, 0, 1]}


CASES = [
    *((f"Reduce{op}", [THREE, ints([-1])], {"keepdims": 0}) for op in REDUCTIONS.split()),
    ("ReduceSum", [THREE, ints([0])], {}),
    ("ReduceMean", [floats(2, 3), ints([1, -1])], {"keepdims": 0}),
    ("ReduceMax", [floats(2, 3), ints([0, 0, 0])], {"keepdims": 0}),
    ("Squeeze", [floats(1, 3), ints([0, -2])], {}),
    ("ArgMax", [THREE], {}),
    ("ArgMin", [THREE], {"axis": -1, "keepdims": 0}),
    ("ArgMax", [floats(0, 0)], {"axis": 1}),
    ("Concat", [floats(0, 0), floats(2, 4)], {"axis": 0}),
    ("Concat", [floats(2, 4), floats(3, 0), floats(2, 1)], {"axis": -1}),
    ("Concat", [floats(0, 3), floats(0, 4)], {"axis": 0}),
    ("PRelu", [floats(1, 3, 1, 1), floats(3)], {}),
    ("PRelu", [floats(3), floats(1, 1, 1)], {}),
    *(case for op in ("MaxPool", "AveragePool", "LpPool") for case in pools(op)),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "count_include_pad": 1}),
    ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "outputs": ["y", "i"]}),
    ("Expand", [floats(1), ints([[2, 3]])], {}),
    ("ConstantOfShape", [ints([[2, 3]])], {}),
    ("Pad", [floats(2, 3), ints([[0, 1, 0, 1]])], {}),
    ("Resize", [floats(2), None, np.array(2, np.float32)], {}),
    ("Resize", [IMAGE, None, None, ints([[1, 2, 4, 12]])], {}),
    ("Compress", [floats(2, 3), floats(2, 3) > 0], {}),
    ("Compress", [floats(2, 3), np.array(True)], {"axis": 1}),
    ("Compress", [floats(2), np.array([True, False, True])], {"axis": 0}),
    ("DFT", [floats(1, 0, 1)], {}),
    ("Reshape", [floats(0, 5, 6), ints([0, 5, -1, 3])], {"allowzero": 1}),
    ("GroupNormalization", [floats(2, 4, 3), floats(1), floats(1, 4, 1)], {"num_groups": 2}),
    ("STFT", [floats(1, 16, 2), ints(2), floats(8)], {}),
]


def declared(built, dims):
    """The model, with `dims(port, rank)` as the shape of each input."""
    for port in built.graph.input:
        tensor = port.type.tensor_type
        shape = dims(port.name, len(tensor.shape.dim))
        port.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, shape))
    return built


def named(port, rank):
    return [f"{port}_{axis}" for axis in range(rank)]


def unranked(port, rank):
    return None


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES)
def test_an_irregular_node_gives_what_onnx_runtime_gives(op, operands, attributes):
    def make(variable):
        return single(op, operands, variable=variable, **attributes)

    built, inputs = make(len(operands))
    expected = run_peer(declared(built, unranked), inputs)
    for variable in {0, 1, len(operands)}:
        for dims in (None, named, unranked):
            built, inputs = make(variable)
            for setup in SETUPS:
                actual, _ = library.run_with_plan(
                    declared(built, dims) if dims else built, inputs, **setup
                )
                for got, want in zip(actual, expected, strict=True):
                    where = f"{variable} fed, {dims}, {setup}"
                    np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=where, strict=True)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Split", [floats(4), ints([])], {"outputs": ["a", "b"]}),
        ("ConvTranspose", [floats(1, 2, 4), floats(2, 3, 2)], {"output_shape": [1, 3, 5]}),
    ],
)
def test_an_irregular_constant_or_attribute_is_read_as_it_was_meant(op, operands, attributes):
    built, inputs = single(op, operands, **attributes)
    assert_matches_peer(declared(built, unranked), inputs)


def test_regular_and_irregular_runs_take_turns():
    model = parse("""g (float[a, b] past, float[c, d] x) => (y, size) {
        joined = Concat <axis = 0> (past, x)
        y = Neg(joined)
        size = Shape(joined)
    }""")
    batches = [[floats(*past), floats(2, 4)] for past in [(1, 4), (0, 0), (3, 4), (0, 9)]]
    for inputs, actual in zip(batches, library.run_each(model, batches)[0], strict=True):
        for got, want in zip(actual, run_peer(model, inputs), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_attention_takes_an_empty_cache_of_any_shape():
    model = parse("""g (float[1, 2, 3, 4] x, float[a, b, c, d] k0, float[a, b, c, d] v0) => (y) {
        k = Concat <axis = 2> (k0, x)
        v = Concat <axis = 2> (v0, x)
        turned = Transpose <perm = [0, 1, 3, 2]> (k)
        scores = MatMul(x, turned)
        weights = Softmax(scores)
        y = MatMul(weights, v)
    }""")
    assert_matches_peer(model, [floats(1, 2, 3, 4), floats(0, 0, 0, 0), floats(0, 0, 0, 0)])


def test_a_loop_may_gather_rows_onto_an_empty_tensor():
    model = parse("""g (int64 n, float[a, b] none, float[1, 3] row) => (y) {
        y = Loop <body = b (int64 i, bool go, float[p, q] rows) => (bool again, float[r, s] more) {
            again = Identity(go)
            more = Concat <axis = 0> (rows, row)
        }> (n, "", none)
    }""")
    assert_matches_peer(model, [np.array(3), floats(0, 0), floats(1, 3)])


def test_a_branch_that_is_known_to_run_may_be_irregular():
    model = parse("""g (float[3, 1] x, float[2] slope) => (y) <bool yes = {1}> {
        y = If <then_branch = t () => (float[p, q] a) { a = PRelu(x, slope) },
                else_branch = e () => (float[r, s] b) { b = Neg(x) }> (yes)
    }""")
    x, slope = floats(3, 1), floats(2)
    np.testing.assert_allclose(library.run(model, [x, slope])[0], np.where(x > 0, x, x * slope))


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "words"),
    [
        ("Concat", [floats(0, 0), floats(2, 4), floats(2, 3)], {"axis": 0}, "differ: 4 and 3"),
        ("PRelu", [floats(2), floats(3)], {}, "do not broadcast"),
        ("ReduceSum", [THREE, ints([1])], {}, "axis 1 is out of range"),
        ("ReduceSum", [floats(2, 3), ints([1, 1, -3])], {}, "out of range"),
        ("Squeeze", [THREE, ints([0])], {}, "out of range|removes 1 axes"),
        ("Unsqueeze", [floats(2), ints([0, 0])], {}, "given twice"),
        ("Pad", [floats(2, 3), ints([[0, 1], [0, 1]])], {}, "must be a list"),
        ("Reshape", [floats(2, 3), ints([0, -1])], {"allowzero": 1}, "cannot be reshaped"),
        ("MaxPool", [floats(1, 1, 1)], {"kernel_shape": [3]}, "does not fit"),
    ],
)
def test_what_has_no_clear_meaning_is_still_refused(op, operands, attributes, words):
    for dims in (None, named):
        built, inputs = single(op, operands, variable=len(operands), **attributes)
        with pytest.raises(library.StatusError, match=words):
            library.run(declared(built, dims) if dims else built, inputs)
