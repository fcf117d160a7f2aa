"""Inputs that span many of a kernel's pieces: right answers, in little memory."""

import re
from pathlib import Path

import numpy as np
import pytest
from plugins.reference.one_node import OneNode, floats
from support import library


def run(op, *inputs, **attributes):
    node = OneNode(op, inputs, **attributes)
    return library.run(node.model, list(node.inputs.values()), device="reference")


def memory(key):
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{key}:\s*(\d+)", status)[0]) << 10


SIZE = 1 << 22
BYTES = {
    "ReduceMax": lambda x: run("ReduceMax", x),
    "ArgMin": lambda x: run("ArgMin", x),
    "NonZero": lambda x: run("NonZero", x),
    "TopK": lambda x: run("TopK", x, [3], outputs=2),
    "Unique": lambda x: run("Unique", x),
    "Compress": lambda x: run("Compress", x, x == 0),
    "ScatterND": lambda x: run("ScatterND", x, [[5]], x[:1], reduction="max"),
    "MaxPool": lambda x: run("MaxPool", x[None, None], kernel_shape=[2], strides=[64], outputs=2),
    "Resize": lambda x: run("Resize", x.reshape(2048, -1), None, None, [99, 99], mode="linear"),
    "MatMulInteger": lambda x: run("MatMulInteger", x.reshape(2048, -1), x[:2048, None]),
    "ConvInteger": lambda x: run("ConvInteger", x[None, None], x[None, None, :2], strides=[64]),
}


@pytest.mark.parametrize("op", BYTES)
def test_bytes_are_not_widened_whole(op):
    x = np.zeros(SIZE, np.uint8)
    x[::4099] = 9
    BYTES["ReduceMax"](x[:9])
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    BYTES[op](x)
    # That leaves room for copies of the inputs and the result.
    assert memory("VmHWM") - before < 7 * SIZE


@pytest.mark.parametrize("axis", [0, 1])
def test_long_axes_are_reduced_and_searched_across_their_pieces(axis):
    x = np.random.default_rng(0).integers(-999, 999, (3, 9001)).astype(np.int32)
    x = x if axis else x.T.copy()
    real = x / 100
    for op, wanted in {
        "ReduceL1": np.abs(real).sum(axis),
        "ReduceL2": np.linalg.norm(real, axis=axis),
        "ReduceLogSumExp": np.logaddexp.reduce(real, axis),
        "ReduceMean": real.mean(axis),
        "ReduceMin": real.min(axis),
        "ReduceSumSquare": (real * real).sum(axis),
    }.items():
        np.testing.assert_allclose(run(op, real, [axis], keepdims=0)[0], wanted, rtol=1e-9)
    assert (run("ArgMax", x, axis=axis, keepdims=0)[0] == x.argmax(axis)).all()
    backwards = np.flip(np.flip(x, axis).cumsum(axis), axis)
    assert (run("CumSum", x, axis, reverse=1)[0] == backwards).all()
    order = np.argsort(-x, axis, kind="stable").take(range(50), axis)
    assert (run("TopK", x, [50], axis=axis, outputs=2)[1] == order).all()
    assert (run("NonZero", x > 900)[0] == np.nonzero(x > 900)).all()


@pytest.mark.parametrize("length", [67, 2 * 1009, 16001])
@pytest.mark.parametrize("inverse", [0, 1])
def test_a_transform_whose_length_has_a_large_prime_factor(length, inverse):
    x = np.random.default_rng(0).standard_normal((2, length, 2))
    wanted = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1])
    (y,) = run("DFT", x, inverse=inverse)
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], wanted, rtol=0, atol=1e-10)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("sizes", [[1, 2, 512, 64], [1, 2, 64, 1024]])
def test_a_large_image_is_resized_in_blocks_without_seams(mode, sizes):
    x = floats(np.random.default_rng(0), 1, 2, 256, 512)
    OneNode("Resize", [x, None, None, sizes], mode=mode).assert_matches_onnxruntime()


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_nearest_takes_the_exact_pixel_for_given_sizes(device):
    before, after = 48000, 44101
    x = np.arange(before, dtype=np.float32)
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    node = OneNode("Resize", [x, None, None, [after]], **modes)
    (y,) = library.run(node.model, list(node.inputs.values()), device=device)
    np.testing.assert_array_equal(y, np.arange(after) * before // after)


def test_many_boxes_of_all_sizes_suppress_their_neighbours():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 100, (1, 2000, 2))
    boxes = np.concatenate([corners, corners + rng.exponential(5, corners.shape)], 2)
    inputs = [boxes.astype(np.float32), floats(rng, 1, 2, 2000), [2000], np.float32([0.2])]
    OneNode("NonMaxSuppression", inputs).assert_matches_onnxruntime()
