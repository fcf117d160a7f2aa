"""MatMulNBits with 8-bit activations, and gathering the rows of such weights."""

import backplane
import numpy as np
import onnx
import pytest
from support import decoder, graphs, library

SETUPS = [{"guard": "on", "threads": "3"}, {"cpu.isa": "avx2"}, {"cpu.isa": "portable"}]


def layer(depth, columns, block=32, bits=4, zeros=False, scale_dtype=np.float32):
    """The operands after A, the weights that they stand for, and the attributes."""
    random = np.random.default_rng([depth, columns])
    blocks = -(-depth // block)
    codes = random.integers(0, 1 << bits, (columns, blocks, block), np.uint8)
    scales = random.uniform(-0.02, 0.02, (columns, blocks)).astype(scale_dtype).astype(np.float32)
    points = random.integers(0, 1 << bits, (columns, blocks + blocks % 2), np.uint8)
    middle = points[:, :blocks, None] if zeros else 1 << (bits - 1)
    weights = ((codes.astype(float) - middle) * scales[..., None]).reshape(columns, -1)[:, :depth]
    if bits == 4:
        codes, points = (a[..., ::2] | a[..., 1::2] << 4 for a in (codes, points))
    operands = [codes, scales, points[:, :blocks].copy() if zeros else None]
    return operands, weights, {"K": depth, "N": columns, "bits": bits, "block_size": block}


def product(x, operands, sizes, accuracy=4, **setup):
    model, inputs = graphs.single(
        "com.microsoft::MatMulNBits", [x, *operands], accuracy_level=accuracy, **sizes
    )
    return library.run_with_plan(model, inputs, device="cpu", strict="on", **setup)[0][0]


def rounded(x, block):
    """To 8 bits, with a scale for each block."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    peaks = np.abs(padded).max(2, keepdims=True)
    codes = np.rint(padded * (np.float32(127) / peaks))
    return (codes * peaks.astype(float) / 127).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block", "scale_dtype"),
    [
        (1, 75, 430, 32, np.float32),
        (1, 300, 5, 256, np.float16),
        (2, 96, 64, 32, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)),
        (9, 384, 33, 128, np.float16),
        (101, 1300, 70, 32, np.float32),
    ],
)
def test_activations_are_rounded_in_blocks(rows, depth, columns, block, scale_dtype, zeros, bits):
    operands, weights, sizes = layer(depth, columns, block, bits, zeros, scale_dtype)
    x = graphs.floats(rows, depth)
    x[:, 7] *= 100
    wanted = rounded(x, block) @ weights.T
    for setup in SETUPS:
        y = product(x, operands, sizes, **setup)
        np.testing.assert_allclose(y, wanted, atol=1e-5 * np.abs(wanted).max(), err_msg=str(setup))


@pytest.mark.parametrize("accuracy", [0, 1])
def test_other_levels_keep_f32(accuracy):
    operands, weights, sizes = layer(64, 20)
    x = graphs.floats(3, 64)
    np.testing.assert_allclose(product(x, operands, sizes, accuracy), x @ weights.T, atol=1e-5)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [1, 6])
def test_the_largest_codes_do_not_overflow(rows, bits):
    (codes, scales, _), _, sizes = layer(64, 3, bits=bits)
    operands = [np.full_like(codes, 255), np.ones_like(scales)]
    for sign in (1, -1):
        y = product(np.full((rows, 64), sign, np.float32), operands, sizes)
        np.testing.assert_allclose(y, sign * 64 * ((1 << (bits - 1)) - 1), rtol=1e-5)


def test_a_value_that_is_not_finite_spoils_its_own_row_alone():
    operands, _, sizes = layer(64, 20)
    x = graphs.floats(4, 64)
    x[0, 3], x[1, 40], x[2] = np.nan, np.inf, 0
    y = product(x, operands, sizes)
    assert np.isnan(y[0]).all()
    assert not np.isfinite(y[1]).any()
    assert not y[2].any()
    assert np.isfinite(y[3]).all()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("block", [16, 64])
@pytest.mark.parametrize("tied", [False, True])
def test_rows_are_gathered_natively_and_in_parts(tied, block, zeros, bits):
    (codes, *rest), weights, _ = layer(192, 21, block, bits, zeros)
    rows = np.array([[20, -1], [0, 17]])
    operands = [codes if tied else codes.reshape(21, -1), rows, *rest]
    model, inputs = graphs.single(
        "com.microsoft::GatherBlockQuantized", operands, variable=2, bits=bits, block_size=block
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(0), "x0"))
    del model.graph.input[0]
    in_parts = {"device": "sim", "sim.devices": "1", "sim.ops": "Gather,Mul"}
    for setup in [{"device": "cpu", "strict": "on"}, {"device": "reference"}, in_parts]:
        [y], _ = library.run_with_plan(model, inputs, **setup)
        np.testing.assert_allclose(y, weights[rows], atol=1e-6)


@pytest.mark.parametrize(("gathered", "quantized"), [(0, 2), (1, 0), (2, 2)])
def test_any_axes_of_a_4_bit_table_match_the_peer(gathered, quantized):
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    random, shape = np.random.default_rng(1), [19, 3, 21]
    table = random.integers(-8, 8, shape).astype(int4)
    shape[quantized] = 2
    stored = {
        "table": table,
        "scales": graphs.floats(*shape),
        "zeros": random.integers(-8, 8, shape).astype(int4),
    }
    node = onnx.helper.make_node(
        "GatherBlockQuantized",
        ["table", "rows", "scales", "zeros"],
        ["y"],
        domain="com.microsoft",
        block_size=16,
        gather_axis=gathered,
        quantize_axis=quantized,
    )
    rows = np.array([[2], [0]])
    initializer = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()]
    graphs.assert_matches_peer(
        graphs.model([node], [graphs.port("rows", rows)], initializer=initializer), [rows]
    )


def test_a_decoder_with_a_tied_table_loses_only_the_rounding():
    runtime = backplane.Runtime()
    model = backplane.Model.parse(decoder.model(accuracy=4).SerializeToString())
    program = runtime.compile(model, "cpu", {"strict": True})
    tokens = np.arange(9)[None]
    logits = program.run(decoder.feeds(tokens, 9) | decoder.pasts())[0].numpy()
    wanted = decoder.expected(tokens)[0]
    assert 1e-4 < np.abs(logits - wanted).max() / np.abs(wanted).max() < 3e-2


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("before", ["RMSNormalization", "Mul", "broadcast"])
def test_a_norm_or_a_gate_before_the_product_is_fused(before, rows):
    (codes, scales, _), weights, sizes = layer(300, 40)
    x = graphs.floats(rows, 300)
    factors = graphs.floats(*{"Mul": (2, rows, 300)}.get(before, (2, 300)))[1]
    nodes = [
        onnx.helper.make_node("Mul" if before == "broadcast" else before, ["x", "factors"], ["a"]),
        onnx.helper.make_node(
            "MatMulNBits",
            ["a", "codes", "scales"],
            ["y"],
            domain="com.microsoft",
            accuracy_level=4,
            **sizes,
        ),
    ]
    stored = [
        onnx.numpy_helper.from_array(codes, "codes"),
        onnx.numpy_helper.from_array(scales, "scales"),
    ]
    model = graphs.model(
        nodes, [graphs.port("x", x), graphs.port("factors", factors)], opset=23, initializer=stored
    )
    scaled = (
        x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) if before == "RMSNormalization" else x
    )
    for setup in SETUPS:
        [y], plan = library.run_with_plan(model, [x, factors], device="cpu", **setup)
        np.testing.assert_allclose(y, rounded(scaled * factors, 32) @ weights.T, atol=1e-4)
        assert bool(plan["nodes"][0]["fused_into"]) == (before != "broadcast")
