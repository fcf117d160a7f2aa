"""`precision` narrows layers, and leaves alone what would lose more than rounding noise."""

import numpy as np
import pytest
from models import zoo
from support import library
from support.model_text import noise, parse

pytestmark = pytest.mark.parametrize("precision", ["bf16", "f16"])

LOWEST = np.finfo(np.float32).min
POSITIONS = np.arange(4000, 4016)
FREQUENCIES = (1e4 ** -(np.arange(8) / 8)).astype(np.float32)


def run(model, inputs, precision):
    """Returns the output, the exact output, and the nodes that were narrowed."""
    settings = {"device": "sim", "sim.devices": "1", "precision": precision}
    [actual], plan = library.run_with_plan(model, inputs, **settings)
    [exact] = library.run(model, inputs, device="reference")
    return actual, exact, {node["name"] for node in plan["nodes"] if node["dtype"] == precision}


@pytest.mark.parametrize(
    "angles",
    [
        "a = MatMul(column, row)",
        "a = Gemm(column, row)",
        "pair = Concat <axis = 1> (column, column)  a = MatMul(pair, rows)",
        "p = MatMul(column, row)  t = Transpose(p)  a = Concat <axis = 0> (t, t)",
    ],
)
@pytest.mark.parametrize(("dtype", "name"), [(np.int64, "int64"), (np.float32, "float")])
def test_rotary_angles_keep_their_digits(precision, angles, dtype, name):
    graph = f"({name}[n, 1] at) => (y) {{ column = Cast <to = 1> (at)  {angles}  y = Cos(a) }}"
    model = parse(graph, row=FREQUENCIES[None], rows=np.stack([FREQUENCIES, FREQUENCIES / 3]))
    actual, exact, narrowed = run(model, [POSITIONS[:, None].astype(dtype)], precision)
    np.testing.assert_array_equal(actual, exact)
    assert narrowed == set()


def test_a_product_of_positions_keeps_whole_numbers(precision):
    graph = "(int64[n, 2] at) => (y) { real = Cast <to = 1> (at)  y = MatMul(real, strides) }"
    model = parse(graph, strides=np.float32([[3], [1]]))
    at = POSITIONS.reshape(-1, 2)
    np.testing.assert_array_equal(run(model, [at], precision)[0], at @ [[3], [1]])


@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
def test_an_outer_product_is_left_alone(precision, op):
    model = parse(f"(float[n, 1] at) => (y) {{ y = {op}(at, row) }}", row=FREQUENCIES[None])
    at = POSITIONS[:, None].astype(np.float32)
    np.testing.assert_array_equal(run(model, [at], precision)[0], at * FREQUENCIES)


def test_a_product_that_becomes_an_index_is_exact(precision):
    graph = "(float[n, 2] x) => (y) { p = MatMul(x, w)  y = Cast <to = 7> (p) }"
    model = parse(graph, w=np.float32([[1], [1]]))
    x = POSITIONS.reshape(-1, 2).astype(np.float32)
    np.testing.assert_array_equal(run(model, [x], precision)[0][:, 0], x.sum(1))


@pytest.mark.parametrize("fill", [LOWEST, -1e9, -1e4])
@pytest.mark.parametrize(
    "masked",
    [
        "m = Where(keep, s, fill)",
        "bias = Where(keep, zero, fill)  m = Add(s, bias)",
        "hide = Not(keep)  ones = Cast <to = 1> (hide)  bias = Mul(ones, fill)  m = Add(s, bias)",
    ],
)
@pytest.mark.parametrize("rest", ["y = Identity(w)", "y = MatMul(w, x)"])
def test_a_mask_constant_stays_finite_where_it_hides_a_whole_row(precision, fill, masked, rest):
    graph = f"""(float[1, 2, 6, 6] x, bool[6, 6] keep) => (y) {{
        q = MatMul(x, weights)
        s = MatMul(q, x)
        {masked}
        w = Softmax(m)
        {rest}
    }}"""
    numbers = {"fill": np.array(fill, np.float32), "zero": np.array(0, np.float32)}
    model = parse(graph, weights=noise(6, 6) / 4, **numbers)
    inputs = [noise(1, 2, 6, 6, seed=1), np.tril(np.ones((6, 6), bool), -1)]
    actual, exact, narrowed = run(model, inputs, precision)
    np.testing.assert_allclose(actual, exact, atol=5e-2)
    assert narrowed >= {"q", "s"}


def test_a_norm_that_is_spelled_out_keeps_its_range_and_its_epsilon(precision):
    graph = """(float[4, 8] x) => (y) {
        p = MatMul(x, w)
        squares = Mul(p, p)
        total = ReduceSum <keepdims = 1> (squares, last)
        padded = Add(total, epsilon)
        root = Sqrt(padded)
        y = Div(p, root)
    }"""
    model = parse(graph, w=noise(8, 8), last=np.array([1]), epsilon=np.array(1e-12, np.float32))
    x = noise(4, 8, seed=1) * np.float32([[0], [1e-3], [1], [500]])
    actual, exact, narrowed = run(model, [x], precision)
    np.testing.assert_allclose(actual, exact, atol=2e-2)
    assert "p" in narrowed


def test_ordinary_layers_are_narrowed_beside_positions(precision):
    graph = """(float[16, 8] x, int64[16, 1] at) => (y) {
        column = Cast <to = 1> (at)
        angles = MatMul(column, row)
        waves = Sin(angles)
        placed = Add(x, waves)
        first = MatMul(placed, w)
        biased = Add(first, b)
        active = Gelu(biased)
        y = MatMul(active, w)
    }"""
    model = parse(graph, row=FREQUENCIES[None], w=noise(8, 8) / 3, b=noise(8))
    actual, exact, narrowed = run(model, [noise(16, 8), POSITIONS[:, None]], precision)
    np.testing.assert_allclose(actual, exact, atol=5e-2)
    assert narrowed == {"first", "biased", "active", "y"}


@pytest.mark.parametrize("name", ["bert-sdpa-dynamo", "gpt2-eager-traced", "llama-eager-traced"])
def test_a_transformer_s_layers_are_narrowed(precision, name):
    name = f"tiny-{name}"
    inputs = zoo.inputs(name, batch=2, length=9)
    if "position_ids" in inputs and "llama" in name:
        inputs["position_ids"] += 3000
    settings = {"device": "sim", "sim.devices": "1", "precision": precision}
    actual, plan = library.run_with_plan(zoo.path(name), list(inputs.values()), **settings)
    exact = library.run(zoo.path(name), list(inputs.values()))
    np.testing.assert_allclose(actual[0], exact[0], atol=6e-2 * np.abs(exact[0]).max())
    products = [node for node in plan["nodes"] if node["op"] in ("MatMul", "Gemm")]
    # Rotary embedding gives f32, so the Attention after it stays f32.
    wide = {node["ran_as"] for node in products if node["dtype"] != precision}
    assert wide == ({"Attention"} if "llama" in name else set())
