"""`precision=int8`: which products are quantised, and what they then compute."""

import numpy as np
import pytest
from onnx import helper
from support import cli, graphs, library
from support.model_text import noise, parse, save

PARTS = "MatMul,MatMulInteger,ReduceMax,ReduceMin,ReduceSum,Relu,Neg,Max,Round,Clip,Cast"
PARTS += ",Add,Sub,Mul,Div,Gemm"
SETUPS = [
    {"device": "cpu", "guard": "on", "threads": "3"},
    {"device": "cpu", "cpu.isa": "avx2"},
    {"device": "cpu", "cpu.isa": "portable"},
    {"device": "reference"},
    {"device": "sim", "sim.devices": "1", "sim.ops": PARTS, "strict": "on"},
]
each_setup = pytest.mark.parametrize("setup", SETUPS, ids=lambda s: "-".join(s.values())[:16])
W = noise(67, 45, seed=1)
LINEAR = "(float[N,67] x) => (y) { y = MatMul(x, w) }"


def run(model, *inputs, **options):
    outputs, plan = library.run_with_plan(model, inputs, precision="int8", **options)
    return outputs, {node["name"]: node for node in plan["nodes"]}, plan["notes"]


def in_int8(x, w):
    """The product as docs/rewrites.md defines it."""
    w_scale = np.maximum(np.abs(w).mean(0) / 8, np.abs(w).max(0) / 127)
    low, high = np.minimum(x.min(-1, keepdims=True), 0), np.maximum(x.max(-1, keepdims=True), 0)
    scale = high / 255 - low / 255
    zero = np.rint(-low / scale)
    codes = np.clip(np.rint(x / scale) + zero, 0, 255) - zero
    return codes.astype(np.float64) @ np.rint(w / w_scale) * scale * w_scale


@each_setup
def test_products_follow_the_definition_with_their_neighbours_fused(setup):
    weights = {"w": W, "v": noise(33, 67, seed=2), "small": noise(67, 3), "b": noise(45)}
    weights["v"][5, 7] = 90
    model = parse(
        """(float[B,N,67] x, float[B,N,45] r) => (y, z, s) {
          p = MatMul(x, w)  q = Add(p, b)  t = Add(q, r)  y = Relu(t)
          vt = Transpose(v)  z = MatMul(x, vt)  s = MatMul(x, small) }""",
        **weights,
    )
    for rows in (1, 50):
        x, r = noise(2, rows, 67, seed=3), noise(2, rows, 45)
        x[1, 0] = np.abs(x[1, 0]) * 1e4
        (y, z, s), nodes, notes = run(model, x, r, **setup)
        expected = np.maximum(in_int8(x, W) + weights["b"] + r, 0)
        size = np.abs(x).max(-1, keepdims=True)
        np.testing.assert_allclose(y / size, expected / size, atol=1e-4)
        np.testing.assert_allclose(z / size, in_int8(x, weights["v"].T) / size, atol=1e-4)
        np.testing.assert_allclose(s / size, x @ weights["small"] / size, atol=1e-4)
        assert nodes["p"]["ran_as"] in ("RowQuantizedMatMul", "MatMulInteger")
        assert notes == []
        if setup["device"] == "cpu":
            assert nodes["q"]["fused_into"] == "p"


def test_gemm_keeps_its_factors_and_its_sum():
    model = parse(
        "(float[N,67] x, float[N,45] c) => (y) { y = Gemm<alpha=0.5,beta=2.0,transB=1>(x, w, c) }",
        w=np.ascontiguousarray(W.T),
    )
    x, c = noise(7, 67), noise(7, 45)
    (y,), nodes, _ = run(model, x, c, device="cpu")
    np.testing.assert_allclose(y, 0.5 * in_int8(x, W) + 2 * c, atol=1e-4)
    assert nodes["y"]["reason"] == "precision=int8"


def test_a_row_does_not_depend_on_its_batch():
    x = noise(40, 67) * np.logspace(-30, 30, 40, dtype=np.float32)[:, None]
    (together,), *_ = run(parse(LINEAR, w=W), x, device="cpu")
    (alone,), *_ = run(parse(LINEAR, w=W), x[3:4], device="cpu")
    np.testing.assert_array_equal(together[3:4], alone)
    exact = x.astype(np.float64) @ W
    assert (np.linalg.norm(together - exact, axis=1) < 0.05 * np.linalg.norm(exact, axis=1)).all()


@each_setup
def test_what_is_not_finite_stays_so_and_reaches_nothing_else(setup):
    x, w = noise(6, 67), W.copy()
    x[0, 3], x[1, 66], x[2, 20], x[3] = np.nan, np.inf, -np.inf, 0
    w[9, 0], w[66, 1], w[:, 2] = np.nan, -np.inf, 0
    (y,), *_ = run(parse(LINEAR, w=w), x, **setup)
    assert not np.isfinite(y[:3]).any()
    assert not np.isfinite(y[:, :2]).any()
    assert not y[3, 2:].any()
    assert not y[3:, 2].any()
    np.testing.assert_allclose(y[4:, 3:], in_int8(x[4:], w[:, 3:]), atol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = MatMul(x, thin)", "it is too small to gain"),
        ("t = Transpose(x)  u = Relu(t)  y = MatMul(x, u)", "is not a constant matrix"),
        ("p = MatMul(x, w)  y = Sin(p)", "its result is used as an angle"),
        ("i = Cast<to=7>(x)  f = Cast<to=1>(i)  y = MatMul(f, w)", "it reads positions"),
        ("d = DequantizeLinear(codes, scale)  y = MatMul(x, d)", "are quantised already"),
    ],
)
def test_a_product_that_cannot_gain_or_bear_it_stays_in_f32(nodes, reason):
    weights = {"w": W, "thin": noise(67, 4), "codes": W.astype(np.int8), "scale": np.float32(0.5)}
    model = parse(f"(float[N,67] x) => (y) {{ {nodes} }}", **weights)
    x = noise(5, 67)
    (y,), planned, notes = run(model, x, device="cpu")
    np.testing.assert_array_equal(y, library.run(model, [x], device="cpu")[0])
    assert reason in next(node for node in planned.values() if node["op"] == "MatMul")["reason"]
    assert notes == [
        "precision=int8 has no effect: no f32 matrix product of this model can gain from it"
    ]


def test_a_device_without_an_int8_product_keeps_the_work_and_says_so():
    x = noise(5, 67)
    options = {"device": "sim", "sim.devices": "1", "sim.ops": "MatMul"}
    (y,), nodes, notes = run(parse(LINEAR, w=W), x, **options)
    np.testing.assert_allclose(y, x @ W, atol=1e-4)
    assert nodes["y"]["device"] == "sim:0"
    assert notes == ["precision=int8 has no effect: sim:0 has no int8 matrix product"]


def test_the_command_line_takes_it(tmp_path):
    file = save(tmp_path, LINEAR, w=W)
    (node,) = cli.backplane_json("plan", file, "--device", "cpu", "--precision", "int8")["nodes"]
    assert node["ran_as"] == "RowQuantizedMatMul"
    cli.backplane("compare", file, "--device", "cpu", "--precision", "int8")


def test_a_product_in_a_branch_is_quantised_too():
    branch = parse("() => (p) { p = MatMul(x, w) }", w=W).graph
    choice = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    x, condition = noise(5, 67), np.array(True)
    model = graphs.model([choice], [graphs.port("x", x), graphs.port("c", condition)])
    (y,), *_ = run(model, x, condition, device="cpu")
    np.testing.assert_allclose(y, in_int8(x, W), atol=1e-4)
