"""What runs as one launch, what the libraries are asked for, and what happens when they decline."""

import numpy as np
import pytest
from plugins.cuda.host_build import BF16, F16, F32, model_of, randoms, run_like_reference
from support import cli

from plugins import long_sums
from plugins.cuda import host_build

pytestmark = host_build.needed

DECLINES = ["", "fused", "conv"]


@pytest.mark.parametrize("dtype", [F32, F16, BF16])
@pytest.mark.parametrize("declines", ["", "fused"])
@pytest.mark.parametrize(
    ("tail", "launches"),
    [
        ("y = Add(r, h)", 1),
        ("s = Add(h, r); y = Relu(s)", 2),
        ("y = Gelu(h)", 2),
        ('y = Gelu<approximate="tanh">(h)', None),
    ],
)
def test_a_linear_layer_takes_what_follows_it(dtype, declines, tail, launches):
    inputs = randoms(dtype, x=(2, 5, 24), r=(2, 5, 12))
    text = "p = MatMul(x, w); h = Add(p, b); " + tail
    model = model_of(text, inputs, randoms(dtype, 0.3, w=(24, 12), b=(12,)))
    result = run_like_reference(model, inputs, env={"HOST_CUDA_DECLINES": declines})
    launches = launches or (2 if dtype == F32 else 1)
    assert result.launches() == (2 if declines else launches)


def test_an_add_that_only_broadcasts_at_run_time_is_not_fused():
    inputs = randoms(F32, x=(3, 8), r=(1, 4), g=(4,))
    text = "p = MatMul(x, w); s = Add(p, r); t = Add(s, r); y = LayerNormalization(t, g)"
    model = model_of(text, inputs, randoms(F32, w=(8, 4)))
    for port in model.graph.input[:2]:
        port.type.tensor_type.shape.dim[0].dim_param = f"rows_of_{port.name}"
    assert run_like_reference(model, inputs).launches() == 4


@pytest.mark.parametrize("length", [7, 768, 2052])
def test_a_norm_takes_the_add_and_the_casts_around_it(length):
    inputs = randoms(F16, x=(3, length)) | randoms(F32, r=(3, length))
    text = """wide = Cast<to=1>(x); sum = Add(wide, r); y = LayerNormalization(sum, g, b);
              narrow = Cast<to=10>(y)"""
    model = model_of(text, inputs, randoms(F32, g=(length,), b=(length,)), "sum y narrow")
    assert run_like_reference(model, inputs).launches() == 1


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("declines", DECLINES)
@pytest.mark.parametrize(
    ("weights", "attributes", "call"),
    [
        ((8, 8, 1, 1), "group=1", "matmul"),
        ((8, 8, 3, 3), "pads=[1, 1, 1, 1]", "convolution"),
        ((8, 4, 2, 2), 'group=2, auto_pad="SAME_UPPER"', "convolution"),
        ((8, 1, 3, 3), "group=8, pads=[2, 2, 2, 2], dilations=[2, 2]", "launch bp_convolve"),
    ],
)
def test_a_convolution_takes_its_residual_and_relu(dtype, declines, weights, attributes, call):
    inputs = randoms(dtype, x=(2, 8, 6, 5))
    text = f"c = Conv<{attributes}>(x, w, b); s = Add(c, x); y = Relu(s)"
    model = model_of(text, inputs, randoms(dtype, 0.3, w=weights, b=(8,)))
    calls = run_like_reference(model, inputs, env={"HOST_CUDA_DECLINES": declines}).calls
    if declines == "conv" and call == "convolution":
        call = "launch bp_convolve"
    assert sum(count for name, count in calls.items() if name.startswith(call)) == 1
    assert calls["launch bp_map_floats"] == 0
    assert calls["launch bp_epilogue"] == (
        call == "matmul" or (declines == "fused" and "launch" not in call)
    )


@pytest.mark.parametrize(
    ("text", "shape"),
    [("MatMul(x, w)", (5, 4)), ("Conv(x, w)", (4, 8, 1, 1)), ("Conv(x, w)", (4, 8, 3, 3))],
)
def test_a_fused_relu_keeps_nan(text, shape):
    inputs = randoms(F32, x=(1, 8, 6, 5))
    inputs["x"][0, 1, 2, 3] = np.nan
    model = model_of(f"p = {text}; y = Relu(p)", inputs, randoms(F32, w=shape))
    assert np.isnan(run_like_reference(model, inputs).outputs[0]).any()


@pytest.mark.parametrize(
    "name", [n for n in long_sums.NAMES if n not in ("product", "convolution")]
)
def test_a_long_sum_in_our_own_kernels_does_not_drift(name):
    long_sums.check(name, 2_000_001, lambda *case: host_build.run(*case, "--strict").outputs)


@pytest.mark.parametrize(
    ("text", "shape"), [("y = MatMul(x, w)", (64, 64)), ("y = Conv(x, w)", (4, 8, 3, 3))]
)
def test_tf32_is_used_only_when_asked_for(text, shape):
    inputs = randoms(F32, x=(1, 8, 6, 64))
    model = model_of(text, inputs, randoms(F32, w=shape))
    (exact,) = run_like_reference(model, inputs).outputs
    (rough,) = host_build.run(model, inputs, "--precision", "tf32").outputs
    assert 1e-4 < np.abs(rough - exact).max() / np.abs(exact).max() < 1e-2


@pytest.mark.parametrize(
    ("missing", "rerouted"),
    [
        ("libcudnn.so", {"Conv"}),
        ("libcudnn_heuristic", {"Conv"}),
        ("libcublasLt", {"Conv", "MatMul"}),
    ],
)
def test_without_a_library_only_its_ops_are_rerouted(missing, rerouted):
    inputs = randoms(F32, x=(1, 2, 5, 5))
    text = "c = Conv(x, w); p = MatMul(c, m); y = Softmax(p)"
    model = model_of(text, inputs, randoms(F32, w=(2, 2, 3, 3), m=(3, 4)))
    env = {"HOST_CUDA_WITHOUT": missing}
    result = host_build.run(model, inputs, "--set", "weigh=off", env=env)
    host_build.assert_close(result.outputs[0], cli.run(model, inputs, "--device", "reference")[0])
    moved = [node for node in result.report["nodes"] if node["device"] != "cuda:0"]
    assert {node["op"] for node in moved} == rerouted
    assert all(missing in node["reason"] and "cuda.libraries" in node["reason"] for node in moved)


def test_a_log_probability_near_zero_is_kept():
    inputs = {"x": np.array([[0, -18, -18], [1, 1, -200]], F32)}
    (y,) = host_build.run(model_of("y = LogSoftmax(x)", inputs), inputs).outputs
    np.testing.assert_allclose(y[:, 0], [-2 * np.exp(-18), -np.log(2)], rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("y = Softmax(x)", (3, 1001)),
        ("y = LogSoftmax<axis=0>(x)", (700, 3)),
        ("y = ReduceMean(x)", (300, 301)),
        ("y = ReduceMax(x, first)", (500, 70)),
        ("y = ArgMax<axis=1>(x)", (2, 5000)),
        ("y = CumSum<reverse=1, exclusive=1>(x, zero)", (3000, 2)),
    ],
)
def test_rows_longer_than_a_block_are_combined(text, shape):
    inputs = {"x": randoms(F32, x=shape)["x"] + 1}
    model = model_of(text, inputs, {"first": np.array([0]), "zero": np.array(0)})
    assert run_like_reference(model, inputs).launches() == 1
