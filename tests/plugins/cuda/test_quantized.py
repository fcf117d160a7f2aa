"""QDQ, QOperator and dynamically quantised models, at the sizes where the kernels change."""

import numpy as np
import pytest
from models import zoo
from plugins.cuda.host_build import F16, F32, model_of, randoms, run_like_reference
from support import cli

from plugins.cuda import host_build

pytestmark = host_build.needed

TINY = [name for name in zoo.tiny_names() if name.endswith(("int8", "qdq"))]


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.01, 0.02, shape).astype(F32)


def assert_codes_match(model, inputs):
    """A product that is rounded in f32 may fall on the other side of a tie."""
    result = host_build.run(model, inputs, "--strict", "--set", "guard=on")
    expected = cli.run(model, inputs, "--device", "reference")[0]
    assert len(np.unique(expected)) > 20
    difference = np.abs(result.outputs[0].astype(int) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.01
    return result


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("a", "a_zero", "b", "b_zero"),
    [
        ((2, 35, 132), (), (132, 67), (67,)),
        ((5, 19), (5,), (19, 1), ()),
        ((2, 1, 5, 8), (2, 1, 5, 1), (3, 8, 7), (3, 1, 7)),
        ((2, 5, 8), (5,), (1, 1, 8, 7), (7,)),
        ((9,), (), (2, 9, 3), (1,)),
        ((2, 3, 9), (), (9,), ()),
        ((3, 0), (), (0, 5), ()),
    ],
)
def test_an_integer_product_is_exact(a, a_zero, b, b_zero, stored):
    left = {"a": codes(np.uint8, *a), "za": codes(np.uint8, *a_zero)}
    right = {"b": codes(np.int8, *b), "zb": codes(np.int8, *b_zero)}
    inputs, constants = (left, right) if stored else (left | right, None)
    model = model_of("y = MatMulInteger(a, b, za, zb)", inputs, constants)
    assert run_like_reference(model, inputs).calls["matmul int8"] == 1
    # Our own kernel serves when cuBLASLt declines, or is missing.
    env = {"HOST_CUDA_DECLINES": "int8"} if stored else {"HOST_CUDA_WITHOUT": "libcublasLt"}
    assert run_like_reference(model, inputs, env=env).calls["launch bp_multiply_bytes"] == 1


def test_the_largest_sums_are_exact():
    depth = 2**31 // 255**2
    inputs = {"a": np.full((1, depth), 255, np.uint8), "b": np.full((depth, 1), -128, np.int8)}
    model = model_of('y = MatMulInteger(a, b, "", zb)', inputs, {"zb": np.array(127, np.int8)})
    assert host_build.run(model, inputs, "--strict").outputs[0].item() == -depth * 255**2


CONVOLUTIONS = [
    ((2, 8, 7, 6), (70, 8, 3, 2), "pads=[1,0,2,1], strides=[2,1]", "matmul int8"),
    ((1, 6, 9), (18, 3, 4), "group=2, dilations=[2], pads=[3,3]", "matmul int8"),
    ((1, 4, 3, 4, 5), (5, 4, 2, 2, 3), 'auto_pad="SAME_LOWER"', "matmul int8"),
    ((2, 6, 5, 5), (12, 1, 3, 3), "group=6, pads=[1,1,1,1]", "launch bp_convolve_bytes"),
]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("x", "w", "attributes", "kernel"), CONVOLUTIONS)
def test_an_integer_convolution_is_exact(x, w, attributes, kernel, stored):
    left = {"x": codes(np.int8, *x), "zx": np.array(-77, np.int8)}
    right = {"w": codes(np.uint8, *w), "zw": codes(np.uint8, w[0])}
    inputs, constants = (left, right) if stored else (left | right, None)
    model = model_of(f"y = ConvInteger<{attributes}>(x, w, zx, zw)", inputs, constants)
    assert run_like_reference(model, inputs).calls[kernel] == 1


@pytest.mark.models
def test_a_large_convolution_takes_its_windows_in_passes():
    inputs = {"x": codes(np.uint8, 1, 4, 17402)}
    model = model_of("y = ConvInteger(x, w)", inputs, {"w": codes(np.int8, 2, 4, 1024)})
    assert run_like_reference(model, inputs).calls["launch bp_pack_windows"] == 2


@pytest.mark.parametrize(("x", "w", "attributes", "kernel"), CONVOLUTIONS)
def test_a_qlinear_convolution_has_a_scale_for_each_filter(x, w, attributes, kernel):
    inputs = {"x": codes(np.uint8, *x)}
    constants = {"w": codes(np.int8, *w), "sw": scales(w[0]), "zw": codes(np.int8, w[0]) // 8}
    constants |= {"s": np.float32(0.5), "z": np.uint8(120), "sy": np.float32(3)}
    constants["bias"] = codes(np.int16, w[0]).astype(np.int32)
    text = f"y = QLinearConv<{attributes}>(x, s, z, w, sw, zw, sy, z, bias)"
    result = assert_codes_match(model_of(text, inputs, constants), inputs)
    assert result.calls[kernel] == 1


def test_a_qlinear_product_has_a_scale_for_each_row_and_column():
    inputs = {"a": codes(np.int8, 2, 9, 40), "sa": scales(2, 9, 1), "za": codes(np.int8, 2, 9, 1)}
    constants = {"b": codes(np.uint8, 40, 13), "sb": scales(13), "zb": codes(np.uint8, 13)}
    constants |= {"s": np.float32(0.5), "z": np.int8(-3)}
    model = model_of("y = QLinearMatMul(a, sa, za, b, sb, zb, s, z)", inputs, constants)
    assert_codes_match(model, inputs)


@pytest.mark.parametrize("tail", ["Gelu(biased)", "Add(biased, x)"])
def test_a_dynamically_quantised_layer_ends_in_one_kernel(tail):
    inputs = randoms(F32, x=(2, 33, 48))
    constants = {"w": codes(np.int8, 48, 48), "sw": scales(48)} | randoms(F32, bias=(48,))
    text = f"""q, s, z = DynamicQuantizeLinear(x); sums = MatMulInteger(q, w, z);
        real = Cast<to=1>(sums); both = Mul(s, sw); scaled = Mul(real, both);
        biased = Add(bias, scaled); y = {tail}"""
    result = run_like_reference(model_of(text, inputs, constants), inputs)
    assert result.calls["launch bp_map_floats"] == result.calls["launch bp_finish_sums"] == 1


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("outputs", ["y", "y q"])
def test_codes_are_restored_by_the_kernel_that_makes_them(dtype, outputs):
    inputs = randoms(dtype, 9, x=(7, 11))
    constants = {"s": dtype.type(0.1), "z": np.int8(5), "back": dtype.type(0.25)}
    text = "q = QuantizeLinear(x, s, z); y = DequantizeLinear(q, back)"
    assert run_like_reference(model_of(text, inputs, constants, outputs), inputs).launches() == 1


@pytest.mark.parametrize("name", TINY)
def test_a_small_model_runs_wholly_on_the_gpu(name):
    inputs = zoo.inputs(name, batch=2, length=9)
    result = host_build.run(zoo.path(name), inputs, "--strict", "--set", "guard=on")
    expected = cli.run(zoo.path(name), inputs, "--device", "reference")
    host_build.assert_close(result.outputs[0], expected[0], 1e-2)


@pytest.mark.models
@pytest.mark.parametrize("name", ["bert-int8", "minilm-int8", "resnet50-qdq"])
def test_a_real_model_has_a_strict_plan(name):
    nodes = cli.plan(zoo.path(name), "--target", "cuda", "--strict")["nodes"]
    assert {node["device"] for node in nodes if node["how"] == "native"} == {"cuda:0"}
