"""The ops of the domain com.microsoft give what ONNX Runtime, which defines them, gives."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from models import zoo
from onnx import helper
from support import cli, library
from support.graphs import assert_matches_peer, floats, run_peer, single

# Runtimes differ in where they round to f16, so those models say nothing about the lowering.
TINY_MODELS = [p for p in (cli.ROOT / "tests/models/tiny").glob("*.onnx") if "f16" not in p.name]
BATCH, LENGTH, HEADS, SIZE, PAST = 2, 3, 2, 8, 4
WIDTH = HEADS * SIZE
X = floats(BATCH, LENGTH, WIDTH)
GAMMA, BETA, BIAS = floats(WIDTH), floats(WIDTH) ** 2, np.cos(floats(WIDTH))


def i32(*values):
    return np.array(values, np.int32)


def scalar(value, dtype=np.float32):
    return np.array(value, dtype)


def quantized(*shape, dtype=np.uint8):
    """A tensor, its scale and its zero point. Pairs of products stay within 16 bits."""
    middle = 100 if dtype == np.uint8 else 0
    values = (np.clip(floats(*shape) * 20, -60, 60) + middle).astype(dtype)
    return [values, scalar(0.03), scalar(middle + 3, dtype)]


def check(op, operands, atol=1e-5, **attributes):
    assert_matches_peer(*single(f"com.microsoft::{op}", operands, **attributes), atol=atol)


IDS = i32([1, 4, 2], [0, 3, 3])
TABLES = [floats(5, WIDTH), floats(6, WIDTH), floats(2, WIDTH), GAMMA, BETA]
IMAGE, FILTERS = floats(1, 3, 5, 5), floats(4, 3, 3, 3)
FUSED = [
    ("Gelu", [X], {}),
    ("FastGelu", [X], {}),
    ("FastGelu", [X, BIAS], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("QuickGelu", [X], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("SkipLayerNormalization", [X, X**2, GAMMA], {}),
    (
        "SkipLayerNormalization",
        [X, X**2, GAMMA, BETA, BIAS],
        {"epsilon": 0.1, "outputs": ["y", "", "", "sum"], "variable": 2},
    ),
    ("SkipSimplifiedLayerNormalization", [X, X**2, GAMMA, BIAS], {"outputs": ["y", "", "", "sum"]}),
    (
        "EmbedLayerNormalization",
        [IDS, IDS % 2, *TABLES, i32([1, 1, 0], [1, 1, 1])],
        {"outputs": ["y", "lengths", "sum"]},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, None, *TABLES[:2], None, GAMMA, BETA, None, i32([5, 0, 2])],
        {"outputs": ["y", "lengths"]},
    ),
    ("FusedMatMul", [X, X], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [X, floats(LENGTH, 2)], {"transA": 1}),
    (
        "FusedMatMul",
        [floats(4, 2, 3), floats(5, 2, 4)],
        {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    ("FusedConv", [IMAGE, FILTERS, floats(4)], {"activation": "Relu", "pads": [1, 0, 1, 0]}),
    ("FusedConv", [IMAGE, FILTERS], {"activation": "Clip", "activation_params": [0.0, 2.0]}),
    (
        "FusedConv",
        [IMAGE, FILTERS, floats(4), floats(1, 4, 3, 3)],
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.3]},
    ),
    (
        "FusedGemm",
        [X[0], floats(4, WIDTH), floats(4)],
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), FUSED)
def test_fused_ops(op, operands, attributes):
    check(op, operands, **attributes)


RESULT = [scalar(0.0413), scalar(110, np.uint8)]
WEIGHTS = quantized(WIDTH, 4, dtype=np.int8)
COLUMNS = [WEIGHTS[0], abs(floats(4)) / 50, np.array([1, -2, 0, 3], np.int8)]
A, B = quantized(2, 3, 4, 4), quantized(4)
ROWS = quantized(3, WIDTH)
QUANTIZED = [
    ("QuantizeLinear", [X, *RESULT], {}),
    ("DequantizeLinear", A, {}),
    ("QLinearAdd", [*A, *B, *RESULT], {}),
    ("QLinearMul", [*A, *B, *RESULT], {}),
    ("QLinearAdd", [*quantized(5, dtype=np.int8) * 2, RESULT[0]], {}),
    ("QLinearSigmoid", [*A, scalar(1 / 256), scalar(0, np.uint8)], {}),
    ("QLinearLeakyRelu", [*A, *RESULT], {"alpha": 0.2}),
    ("QLinearGlobalAveragePool", [*A, *RESULT], {"channels_last": 0}),
    ("QLinearGlobalAveragePool", [*A, *RESULT], {"channels_last": 1}),
    ("QLinearAveragePool", [*A, *RESULT], {"kernel_shape": [2, 2], "strides": [2, 1]}),
    ("QLinearConcat", [*RESULT, *A, *A], {"axis": 2, "variable": 0}),
    ("QLinearWhere", [floats(4) > 0, *A, *B, *RESULT], {}),
    ("QGemm", [*ROWS, *COLUMNS, i32(90, -700, 0, 5)], {"alpha": 0.5}),
    ("QGemm", [*ROWS, *quantized(4, WIDTH, dtype=np.int8), None, *RESULT], {"transB": 1}),
    ("DynamicQuantizeMatMul", [X, *COLUMNS, floats(4)], {}),
    ("MatMulIntegerToFloat", [ROWS[0], COLUMNS[0], ROWS[1], COLUMNS[1], ROWS[2], COLUMNS[2]], {}),
    (
        "MatMulNBits",
        [X, quantized(4, 1, 8)[0], abs(floats(4))],
        {"K": WIDTH, "N": 4, "bits": 4, "block_size": 16},
    ),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), QUANTIZED)
def test_quantized_ops(op, operands, attributes):
    check(op, operands, **attributes)


def test_quantized_embeddings():
    tables = [quantized(*table.shape) for table in TABLES]
    scales = [scalar(0.01 * (i + 1)) for i in range(5)]
    zeros = [scalar(95 + i, np.uint8) for i in range(5)]
    operands = [IDS, IDS % 2, *(table[0] for table in tables), i32([1, 1, 0], [1, 1, 1])]
    check("QEmbedLayerNormalization", operands + scales + zeros, outputs=["y", "lengths"])


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize("columns", [5, 32])
def test_weights_in_the_4_bit_floats_of_bitsandbytes(quant_type, columns):
    count = WIDTH * columns
    codes = np.random.default_rng(0).integers(0, 256, count // 2, np.uint8)
    operands = [X, codes, abs(floats(-(-count // 64)))]
    check("MatMulBnb4", operands, K=WIDTH, N=columns, block_size=64, quant_type=quant_type)


@pytest.mark.parametrize("scales", [(2,), (2, 12)])
def test_a_quantized_lstm_is_the_lstm_of_its_dequantized_weights(scales):
    codes = [quantized(2, rows, 12, dtype=np.int8)[0] for rows in (WIDTH, 3)]
    scale, zero = abs(floats(*scales)) / 99, (floats(*scales) * 3).astype(np.int8)
    weights = [(w - zero.reshape(2, 1, -1)) * scale.reshape(2, 1, -1) for w in codes]
    shared = {"hidden_size": 3, "direction": "bidirectional", "outputs": ["y", "h", "c"]}
    expected = run_peer(*single("LSTM", [X, *(w.mT for w in weights), floats(2, 24)], **shared))
    operands = [X, *codes, floats(2, 24), *[None] * 4, scale, zero, scale, zero]
    got = library.run(*single("com.microsoft::DynamicQuantizeLSTM", operands, **shared))
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("scales", [(2,), (2, 160)])
def test_a_larger_quantized_lstm_rounds_its_activations_as_the_peer_does(scales, dtype):
    random = np.random.default_rng(0)
    # The peer's products saturate with larger weights.
    zero = np.full(scales, 0 if dtype == np.int8 else 60, dtype)
    codes = [
        (random.integers(-60, 60, (2, n, 160)) + zero.flat[0]).astype(dtype) for n in (WIDTH, 40)
    ]
    scale = random.uniform(0.002, 0.004, scales).astype("f")
    operands = [X, *codes, floats(2, 320), *[None] * 4, scale, zero, scale, zero]
    settings = {"hidden_size": 40, "direction": "bidirectional", "outputs": ["y", "h", "c"]}
    model, inputs = single("com.microsoft::DynamicQuantizeLSTM", operands, **settings)
    got = library.run(model, inputs, device="cpu")
    for ours, theirs in zip(got, run_peer(model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("opset", [11, 13])
def test_quantized_softmax_follows_the_opset_that_it_names(opset):
    operands = [*A, scalar(1 / 256), scalar(0, np.uint8)]
    model, inputs = single("com.microsoft::QLinearSoftmax", operands, axis=2)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_matches_peer(model, inputs)


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("blocks", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "bits"), [(ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (np.uint8, 4), (np.uint8, 8)]
)
def test_gather_from_a_block_quantized_table(dtype, bits, blocks, zero_points):
    def codes(columns):
        stored = -(-columns * bits // 8) if dtype == np.uint8 else columns
        return np.random.default_rng(columns).integers(0, 256, (5, stored)).astype(dtype)

    operands = [codes(16 * blocks), IDS, floats(5, blocks), codes(blocks) if zero_points else None]
    check("GatherBlockQuantized", operands, variable=0, block_size=16, bits=bits)


@pytest.mark.parametrize("path", sorted(TINY_MODELS), ids=lambda path: path.stem)
def test_a_model_that_onnx_runtime_has_optimised_gives_the_same_answers(path, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    # Without VNNI, its products of u8 and i8 otherwise saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    feeds = zoo.inputs(f"tiny-{path.stem}", 2, 5)
    inputs = [feeds[port.name] for port in session.get_inputs()]
    got = library.run(tmp_path / "optimised.onnx", inputs)
    for ours, theirs in zip(got, session.run(None, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


QKV = [X, floats(WIDTH, 3 * WIDTH) / 4, floats(3 * WIDTH)]
PADDING = i32([1, 1, 0], [0, 1, 1])
CACHE = floats(2, BATCH, HEADS, PAST, SIZE)


@pytest.mark.parametrize(
    ("more", "attributes"),
    [
        ([], {}),
        ([], {"unidirectional": 1, "scale": 0.2}),
        ([PADDING], {}),
        ([PADDING], {"mask_filter_value": -1.0}),
        ([i32(2, 3)], {}),
        ([i32(2, 3, 0, 1)], {}),
        ([np.stack([np.tri(LENGTH, dtype=np.int32)] * BATCH)], {}),
        ([PADDING, None, floats(1, HEADS, LENGTH, LENGTH)], {}),
        ([None, CACHE], {"outputs": ["y", "present"], "unidirectional": 1}),
        ([i32(5, 7), CACHE], {"outputs": ["y", "present"]}),
    ],
)
def test_attention(more, attributes):
    check("Attention", QKV + more, num_heads=HEADS, variable=5, **attributes)


def test_attention_with_narrower_values():
    operands = [X, floats(WIDTH, 36) / 4, floats(36)]
    check("Attention", operands, num_heads=HEADS, qkv_hidden_sizes=[16, 16, 4])


def test_quantized_attention():
    x, w = quantized(BATCH, LENGTH, WIDTH), quantized(WIDTH, 3 * WIDTH, dtype=np.int8)
    check("QAttention", [x[0], w[0], QKV[2], x[1], w[1], i32(2, 3), x[2], w[2]], num_heads=HEADS)


KEYS = floats(BATCH, 5, WIDTH)


@pytest.mark.parametrize(
    ("operands", "attributes"),
    [
        ([X, KEYS, KEYS**2], {}),
        ([X, KEYS, KEYS**2, QKV[2], i32(2, 5)], {}),
        ([X, X**2, -X, None, PADDING, floats(BATCH, 1, LENGTH, LENGTH)], {"scale": 0.1}),
        ([X, CACHE[0], CACHE[1]], {}),
        ([X, X**2, -X], {"unidirectional": 1}),
        (
            [X, X**2, -X, None, None, None, *CACHE],
            {"outputs": ["y", "k", "v"], "unidirectional": 1},
        ),
    ],
)
def test_multi_head_attention(operands, attributes):
    check("MultiHeadAttention", operands, num_heads=HEADS, variable=8, **attributes)


def test_packed_multi_head_attention_equals_the_unpacked_form():
    packed = floats(BATCH, LENGTH, HEADS, 3, SIZE)
    q, k, v = (packed[:, :, :, i].reshape(X.shape) for i in range(3))
    results = [
        library.run(*single("com.microsoft::MultiHeadAttention", operands, num_heads=HEADS))[0]
        for operands in ([q, k, v], [packed], [q, packed[:, :, :, 1:]])
    ]
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-6)


def rotary_tables(half):
    angles = floats(12, half)
    return [np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize(
    ("x", "positions", "half", "attributes"),
    [
        (X, [[0, 1, 2], [7, 5, 3]], 4, {}),
        (X, [4], 4, {"interleaved": 1}),
        (X, [4], 2, {"num_heads": HEADS, "rotary_embedding_dim": 4}),
        (floats(BATCH, HEADS, LENGTH, SIZE), [[0, 1, 2], [7, 5, 3]], 4, {}),
    ],
)
def test_rotary_embedding(x, positions, half, attributes):
    operands = [x, np.array(positions), *rotary_tables(half)]
    check("RotaryEmbedding", operands, variable=2, **attributes)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("length", "pasts", "attributes"),
    [
        (3, [0, 0], {}),
        (3, [0, 0], {"do_rotary": 1, "local_window_size": 2}),
        (1, [4, 4], {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
        (1, [4, 2], {"do_rotary": 1, "scale": 0.3}),
        (2, [4], {"do_rotary": 1}),
    ],
)
def test_group_query_attention(packed, length, pasts, attributes):
    batch, size = len(pasts), 16
    joined = floats(batch, length, 8 * size)
    qkv = [joined, None, None] if packed else np.split(joined, [4 * size, 6 * size], axis=2)
    cache = floats(2, batch, 2, max(pasts), size)
    for row, past in enumerate(pasts):
        cache[:, row, :, past:] = 0
    lengths = [i32(*pasts) + length - 1, scalar(max(pasts) + length, np.int32)]
    tables = rotary_tables(size // 2) if attributes.get("do_rotary") else []
    check(
        "GroupQueryAttention",
        [*qkv, *cache, *lengths, *tables],
        outputs=["y", "k", "v"],
        variable=7,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "unknown"),
    [
        ("Attention", QKV, {"do_rotary": 1}, "the attribute do_rotary"),
        ("GroupQueryAttention", [X], {"causal": 0}, "the attribute causal"),
        ("MatMulNBits", [X], {"weight_prepacked": 1}, "the attribute weight_prepacked"),
        ("FastGelu", [X, BIAS, X], {"novel": 0}, "the attribute novel, input 2"),
    ],
)
def test_a_variant_that_is_not_lowered_is_refused_by_name(op, operands, attributes, unknown):
    model, _ = single(f"com.microsoft::{op}", operands, **attributes)
    with pytest.raises(library.StatusError, match=rf"{op}\): it is not supported with {unknown}$"):
        library.load(model)
