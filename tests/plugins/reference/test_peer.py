"""Seeded mixes of attributes that ONNX's node tests lack, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from plugins.reference.one_node import OneNode, floats


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def window(rng, rank):
    """The attributes of a window, and the spatial shape of an image that it fits."""
    kernel = draw(rng, 2, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": draw(rng, 1, 2, rank)}
    if rng.random() < 0.3:
        attributes["auto_pad"] = pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        attributes |= {"pads": draw(rng, 0, 1, 2 * rank), "dilations": draw(rng, 1, 2, rank)}
    return attributes, draw(rng, 5, 9, rank)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions_match_onnxruntime(op, rng):
    attributes, image = window(rng, pick(rng, 1, 2, 3))
    group = pick(rng, 1, 2, 3)
    w = floats(rng, 6, 2, *attributes["kernel_shape"])
    channels, filters = (2 * group, 6) if op == "Conv" else (6, 2 * group)
    inputs = [floats(rng, 2, channels, *image), w, floats(rng, filters)]
    OneNode(op, inputs, group=group, **attributes).assert_matches_onnxruntime()


def test_integer_convolution_matches_onnxruntime(rng):
    attributes, image = window(rng, 2)
    x = rng.integers(0, 256, (2, 4, *image), np.uint8)
    w = rng.integers(0, 256, (6, 2, *attributes["kernel_shape"]), np.uint8)
    inputs = [x, w, np.uint8(9), np.uint8(120)]
    OneNode("ConvInteger", inputs, group=2, **attributes).assert_matches_onnxruntime()


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pools_match_onnxruntime(op, rng):
    attributes, image = window(rng, pick(rng, 1, 2, 3))
    if "pads" in attributes:
        attributes["ceil_mode"] = pick(rng, 0, 1)
    option = {"MaxPool": "storage_order", "AveragePool": "count_include_pad"}.get(op)
    attributes |= {option: pick(rng, 0, 1)} if option else {"p": pick(rng, 1, 3)}
    outputs = 2 if op == "MaxPool" else 1
    OneNode(op, [floats(rng, 2, 3, *image)], outputs, **attributes).assert_matches_onnxruntime()


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_matches_onnxruntime(mode, rng):
    transform = pick(rng, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    inputs = [floats(rng, 1, 2, 9, 8), None, None, [1, 2, *draw(rng, 2, 20, 2)]]
    OneNode(
        "Resize",
        inputs,
        mode=mode,
        coordinate_transformation_mode=transform,
        nearest_mode=pick(rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        exclude_outside=pick(rng, 0, 1) if mode == "cubic" else 0,
    ).assert_matches_onnxruntime()


def test_grid_sample_matches_onnxruntime(rng):
    OneNode(
        "GridSample",
        [floats(rng, 2, 3, 5, 6), floats(rng, 2, 4, 7, 2)],
        mode=pick(rng, "linear", "nearest", "cubic"),
        padding_mode=pick(rng, "zeros", "border", "reflection"),
        align_corners=pick(rng, 0, 1),
    ).assert_matches_onnxruntime()


def test_region_pools_match_onnxruntime(rng):
    x = floats(rng, 2, 3, 12, 10)
    corners = rng.uniform(-3, 14, (5, 2))
    boxes = np.hstack([corners, corners + rng.uniform(1, 12, (5, 2))]).astype(np.float32)
    batches = rng.integers(0, 2, 5)
    OneNode(
        "RoiAlign",
        [x, boxes, batches],
        opset=21,
        output_height=3,
        output_width=2,
        spatial_scale=0.75,
        sampling_ratio=pick(rng, 0, 2),
        mode=pick(rng, "avg", "max"),
        coordinate_transformation_mode=pick(rng, "half_pixel", "output_half_pixel"),
    ).assert_matches_onnxruntime()
    rois = np.hstack([batches[:, None], boxes]).astype(np.float32)
    pool = OneNode("MaxRoiPool", [x, rois], opset=21, pooled_shape=[2, 4], spatial_scale=0.75)
    pool.assert_matches_onnxruntime()


@pytest.mark.parametrize(
    ("op", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]
)
def test_recurrent_ops_match_onnxruntime(op, gates, functions, rng):
    direction = pick(rng, "forward", "reverse", "bidirectional")
    ways, hidden = (2 if direction == "bidirectional" else 1), 5
    shapes = [(gates * hidden, 4), (gates * hidden, hidden), (2 * gates * hidden,)]
    weights = [floats(rng, ways, *shape) / 2 for shape in shapes]
    inputs = [floats(rng, 6, 3, 4), *weights, np.int32([6, 2, 4]), floats(rng, ways, 3, hidden)]
    attributes = {"hidden_size": hidden, "direction": direction, "clip": pick(rng, 0.8, 100.0)}
    if op == "GRU":
        attributes["linear_before_reset"] = pick(rng, 0, 1)
    if op == "LSTM":
        inputs += [floats(rng, ways, 3, hidden), floats(rng, ways, 3 * hidden)]
        attributes["input_forget"] = pick(rng, 0, 1)
    if rng.random() < 0.5:
        attributes["activations"] = ["HardSigmoid", "Softsign", "Tanh"][:functions] * ways
        attributes |= {"activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
    OneNode(op, inputs, 3 if op == "LSTM" else 2, **attributes).assert_matches_onnxruntime()


@pytest.mark.parametrize("zero_points", ["none", "packed", "real"])
def test_matmul_nbits_matches_onnxruntime(zero_points, rng):
    bits = 4 if zero_points == "real" else pick(rng, 4, 8)
    k, n, block = pick(rng, 48, 70, 96), pick(rng, 3, 37), pick(rng, 16, 32)
    blocks = -(-k // block)
    zeros = {
        "none": None,
        "packed": rng.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8),
        "real": floats(rng, n, blocks) + 8,
    }[zero_points]
    codes = rng.integers(0, 256, (n, blocks, block * bits // 8), np.uint8)
    scales = floats(rng, n, blocks) / 2**bits
    inputs = [floats(rng, 2, 3, k), codes, scales, zeros, None, floats(rng, n)]
    node = OneNode(
        "MatMulNBits", inputs, domain="com.microsoft", K=k, N=n, bits=bits, block_size=block
    )
    node.assert_matches_onnxruntime()


def test_matmul_broadcasts_as_numpy_does(rng):
    a = floats(rng, *pick(rng, (19,), (7, 19), (2, 1, 9, 19)))
    b = floats(rng, *pick(rng, (19,), (19, 70), (3, 19, 33)))
    OneNode("MatMul", [a, b]).assert_gives(np.asarray(a @ b), tolerance=1e-5)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 1, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ii,i...->...", [(2, 3, 4, 4), (4, 3)]),
        ("ab,cd,b->ca", [(2, 3), (4, 5), (3,)]),
        ("Ba,aA", [(2, 3), (3, 4)]),
    ],
)
def test_einsum_matches_numpy(equation, shapes):
    inputs = [np.random.default_rng(0).integers(-9, 9, shape) for shape in shapes]
    OneNode("Einsum", inputs, equation=equation).assert_gives(np.einsum(equation, *inputs))


@pytest.mark.parametrize("length", [1, 7, 16, 60, 121])
def test_fourier_transforms_of_any_length_match_numpy(length):
    x = np.random.default_rng(0).standard_normal((2, 50, 3, 2))
    y = np.fft.fft(x[..., 0] + 1j * x[..., 1], length, axis=1)
    OneNode("DFT", [x, length, 1]).assert_gives(np.stack([y.real, y.imag], -1), tolerance=1e-12)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_wider_than_the_input_matches_numpy(mode):
    x = np.arange(6).reshape(2, 3)
    OneNode("Pad", [x, [1, 7, 5, 2]], mode=mode).assert_gives(np.pad(x, [(1, 5), (7, 2)], mode))


@pytest.mark.parametrize(("mode", "reduce"), [("sum", np.sum), ("mean", np.mean), ("max", np.max)])
def test_embedding_bags_match_numpy_and_an_empty_one_is_zero(mode, reduce):
    weights = floats(np.random.default_rng(0), 9, 4) - 5
    bags = [[3, 3, 8], [], [0], [1, 2]]
    inputs = [weights, [i for bag in bags for i in bag], [0, 3, 3, 4, 6]]
    expected = [reduce(weights[bag], 0) if bag else np.zeros(4, np.float32) for bag in bags]
    node = OneNode("EmbeddingBag", inputs, domain="backplane", mode=mode)
    node.assert_gives(np.stack(expected), tolerance=1e-6)


def test_random_ops_follow_their_distributions_and_their_seeds():
    normal = OneNode("RandomNormal", [], shape=[40000], mean=3.0, scale=2.0, seed=1.0)
    (x,) = normal.run()
    assert (x.mean(), x.std()) == pytest.approx((3, 2), abs=0.05)
    normal.assert_gives(x)
    unseeded = OneNode("RandomUniform", [], shape=[40000], low=1.0, high=2.0, dtype=10)
    (x,), (y,) = unseeded.run(), unseeded.run()
    assert x.min() >= 1 and x.max() < 2 and not np.array_equal(x, y)
    logits = np.log(np.float32([[1, 3, 6]]))
    (x,) = OneNode("Multinomial", [logits], sample_size=40000, seed=1.0).run()
    assert np.bincount(x[0]) / 40000 == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
    (x,) = OneNode("Bernoulli", [np.full(40000, 0.2, np.float32)], seed=1.0).run()
    assert x.mean() == pytest.approx(0.2, abs=0.01)
