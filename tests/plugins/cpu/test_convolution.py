"""Each method of convolution and each fusion, against reference."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from plugins.cpu.case import ONEDNN, SETUPS, Case, assert_close, has_bf16, needs_onednn
from support import cli, library


def conv(c: Case, x: str, *shape: int, **attributes: Any) -> str:
    weights = c.data(shape) / np.float32(np.sqrt(np.prod(shape[1:])))
    return c.op("Conv", x, c.store(weights), c.weight(shape[0]), **attributes)


def relu6(c: Case, x: str) -> str:
    return c.op("Clip", x, c.store(0, np.float32), c.store(6, np.float32))


def requantized(c: Case, x: str, scale: float, zero_point: int, dtype: Any) -> str:
    parameters = c.store(scale, np.float32), c.store(zero_point, dtype)
    return c.op("DequantizeLinear", c.op("QuantizeLinear", x, *parameters), *parameters)


def coded_conv(c: Case, x: str, *shape: int, dtype: Any = np.int8, **attributes: Any) -> str:
    """Scales are powers of two, so that floats give exactly what integers do."""
    scales = 2.0 ** -c.random.integers(9, 12, shape[0])
    zeros = c.data([shape[0]], dtype) if dtype == np.uint8 else np.zeros(shape[0], dtype)
    codes = c.weight(*shape, dtype=dtype)
    weights = c.op("DequantizeLinear", codes, c.store(scales, np.float32), c.store(zeros), axis=0)
    bias = c.store(c.random.integers(-64, 64, shape[0]) / 64, np.float32)
    return c.op("Conv", x, weights, bias, **attributes)


SHAPES: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
    # Direct.
    ((2, 3, 23, 19), (70, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ((1, 33, 15, 17), (130, 33, 1, 1), {}),
    ((1, 40, 5, 6), (384, 40, 3, 3), {"strides": [2, 1], "pads": [1, 0, 1, 2]}),
    ((3, 8, 9, 9), (24, 8, 1, 1), {"strides": [2, 2]}),
    ((1, 5, 9, 11), (9, 5, 2, 3), {"dilations": [3, 2], "pads": [5, 6, 4, 7]}),
    ((2, 17, 700), (20, 17, 5), {"dilations": [3], "auto_pad": "SAME_LOWER"}),
    ((1, 4, 5, 6, 7), (6, 4, 3, 2, 3), {"strides": [2, 1, 2], "pads": [1, 0, 1, 1, 1, 0]}),
    # Light weights, with lines long enough for windows to be read in place.
    ((2, 5, 12, 47), (83, 5, 3, 4), {"strides": [2, 1], "pads": [1, 2, 0, 3]}),
    ((1, 3, 4, 5, 40), (9, 3, 2, 3, 3), {"dilations": [2, 1, 2], "pads": [1, 0, 9, 0, 1, 0]}),
    ((1, 24, 9, 50), (51, 8, 2, 3), {"group": 3, "strides": [1, 2], "pads": [0, 1, 1, 1]}),
    ((1, 12, 13, 11), (20, 6, 1, 1), {"group": 2}),
    ((1, 1, 900), (12, 1, 130), {"dilations": [2]}),
    # Narrow groups that share a panel, and an odd number of steps for one vector of outputs.
    ((1, 60, 9, 20), (80, 12, 3, 3), {"group": 5, "pads": [1, 1, 1, 1]}),
    ((2, 12, 2, 2), (96, 4, 2, 2), {"group": 3}),
    ((1, 28, 7, 30), (16, 28, 3, 3), {"pads": [1, 1, 1, 1]}),
    # Heavy weights in groups.
    ((1, 96, 70), (96, 48, 32), {"group": 2, "pads": [16, 16]}),
    # Depthwise.
    ((2, 37, 13, 29), (37, 1, 3, 3), {"group": 37, "pads": [1, 1, 1, 1]}),
    ((1, 16, 14, 27), (16, 1, 5, 5), {"group": 16, "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((1, 20, 9, 16), (20, 1, 7, 7), {"group": 20, "pads": [3, 8, 3, 9]}),
    ((1, 17, 25, 9), (17, 1, 19, 5), {"group": 17, "pads": [0, 2, 0, 2]}),
    ((3, 9, 11, 8), (9, 1, 2, 3), {"group": 9, "strides": [3, 1], "pads": [3, 1, 4, 1]}),
    ((1, 6, 25, 4), (6, 1, 19, 2), {"group": 6, "pads": [2, 3, 2, 3], "dilations": [1, 2]}),
    ((2, 70, 400), (70, 1, 7), {"group": 70, "dilations": [3], "pads": [9, 9]}),
    # Narrow groups.
    ((2, 11, 5, 6, 7), (11, 1, 3, 2, 3), {"group": 11, "strides": [2, 1, 2], "pads": [1] * 6}),
    ((1, 5, 900), (10, 1, 4), {"group": 5, "dilations": [3], "pads": [11, 2]}),
    ((1, 34, 6, 9), (2, 17, 2, 3), {"group": 2, "strides": [1, 3], "pads": [3, 4, 0, 1]}),
]
GROUPED = ((2, 12, 9, 8), (18, 2, 3, 3), {"group": 6, "pads": [1, 1, 1, 1]})


@pytest.mark.parametrize(("image", "weights", "attributes"), [*SHAPES, GROUPED])
def test_a_convolution_and_its_activation_are_one_kernel(
    image: tuple[int, ...], weights: tuple[int, ...], attributes: dict[str, Any]
) -> None:
    c = Case()
    y = conv(c, c.input(*image), *weights, **attributes)
    c.check(c.op("HardSwish", y))


@pytest.mark.parametrize(
    ("image", "outputs", "pads", "varying"),
    [
        ((2, 19, 21, 18), 70, [1, 1, 1, 1], 0),
        ((1, 32, 7, 7), 128, [1, 1, 1, 1], 0),
        ((3, 16, 5, 9), 16, [0, 2, 0, 3], 0),
        ((1, 96, 13, 13), 96, [1, 1, 1, 1], 1),
    ],
)
@pytest.mark.parametrize("activation", ["Relu", "Sigmoid"])
def test_winograd_is_as_close_as_a_direct_sum_must_be(
    image: tuple[int, ...], outputs: int, pads: list[int], varying: int, activation: str
) -> None:
    c = Case()
    x = c.feed(c.data(image), varying)
    y = conv(c, x, outputs, image[1], 3, 3, pads=pads)
    shortcut = conv(c, x, outputs, image[1], 3, 3, pads=pads)
    c.check(c.op(activation, c.op("Add", y, shortcut)), in_kernels=2)


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ((2, 67, 203), (3,), {"pads": [1, 1]}),
        ((1, 70, 301), (5,), {"pads": [12, 9], "dilations": [6]}),
        ((1, 48, 290), (7,), {"pads": [9, 9], "dilations": [3]}),
        ((1, 48, 211), (11,), {}),
        ((1, 50, 150, 1), (5, 1), {}),
        ((2, 50, 23, 19), (7, 2), {"strides": [1, 2], "pads": [3, 0, 3, 1]}),
        ((1, 35, 23, 21), (5, 5), {"pads": [2, 2, 2, 2]}),
        ((1, 35, 23, 30), (3, 3), {"pads": [2, 3, 2, 3], "dilations": [2, 3]}),
        ((2, 20, 4, 11, 12), (3, 3, 3), {"pads": [1] * 6}),
        ((1, 40, 21, 5, 6), (5, 1, 1), {"pads": [2, 0, 0, 2, 0, 0]}),
    ],
)
def test_winograd_takes_other_windows_in_pieces(
    image: tuple[int, ...], kernel: tuple[int, ...], attributes: dict[str, Any]
) -> None:
    c = Case()
    c.check(c.op("Relu", conv(c, c.input(*image), 75, image[1], *kernel, **attributes)))


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("groups", [1, 4, 40])
def test_a_residual_that_is_also_the_input_is_not_overwritten(kernel: int, groups: int) -> None:
    c = Case()
    x = c.input(1, 80, 12, 13)
    y = conv(c, x, 80, 80 // groups, kernel, kernel, group=groups, auto_pad="SAME_UPPER")
    c.check(c.op("Relu", c.op("Add", x, y)))


def test_a_sum_that_turns_out_to_broadcast_runs_apart() -> None:
    c = Case()
    y = conv(c, c.feed(c.data([1, 8, 5, 6]), varying=1), 8, 8, 1, 1)
    c.check(c.op("Add", y, c.feed(c.data([3, 8, 5, 6]), varying=1)), in_kernels=None)


@pytest.mark.parametrize("image", [(2, 31, 17), (1, 3, 5), (1, 40, 120)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("sides", ["expand", "project", "expand project"])
def test_a_depthwise_layer_runs_with_its_neighbours(
    image: tuple[int, int, int], stride: int, sides: str
) -> None:
    c = Case()
    y = x = c.input(image[0], 10, *image[1:])
    width = 42 if "expand" in sides else 10
    if "expand" in sides:
        y = relu6(c, conv(c, x, width, 10, 1, 1))
    y = relu6(c, conv(c, y, width, 1, 3, 3, group=width, pads=[1] * 4, strides=[stride] * 2))
    if "project" in sides:
        y = conv(c, y, 10, width, 1, 1)
        y = c.op("Add", y, x) if stride == 1 else y
    c.check(y)


def test_a_widened_f16_layer_keeps_its_clip_fused() -> None:
    c = Case()
    x = c.input(1, 8, 9, 9, dtype=np.float16)
    y = c.op("Conv", x, c.store(c.data((16, 8, 3, 3), np.float16)))
    y = c.op("Clip", y, c.store(0, np.float16), c.store(6, np.float16))
    # The result is rounded to f16's 11 bits.
    c.check(y, tolerance=1e-3)


@pytest.mark.skipif(not has_bf16(), reason="this processor has no bf16 instructions")
def test_bf16_stays_narrow_from_layer_to_layer() -> None:
    c = Case()
    x = c.op("Relu", conv(c, c.input(2, 3, 30, 31), 24, 3, 3, 3))
    x = c.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = relu6(c, conv(c, x, 50, 24, 1, 1))
    y = relu6(c, conv(c, y, 50, 1, 3, 3, group=50, pads=[1] * 4))
    y = c.op("Add", conv(c, y, 24, 50, 1, 1), x)
    y = c.op("Relu", conv(c, conv(c, y, 24, 6, 3, 3, group=4), 24, 1, 3, 3, group=24))
    c.check(y, in_kernels=5)
    # It fuses as f32 does. Each of a dozen roundings keeps 8 bits.
    c.check(y, in_kernels=5, tolerance=2e-2, precision="bf16")


@pytest.mark.parametrize(("image", "weights", "attributes"), [*SHAPES, GROUPED])
@pytest.mark.parametrize(("x_dtype", "w_dtype"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_integer_convolutions_are_exact(
    image: tuple[int, ...],
    weights: tuple[int, ...],
    attributes: dict[str, Any],
    x_dtype: Any,
    w_dtype: Any,
) -> None:
    c = Case()
    x, w = c.input(*image, dtype=x_dtype), c.weight(*weights, dtype=w_dtype)
    x_zero = c.feed(np.array(77, x_dtype))
    w_zero = c.weight(weights[0], dtype=w_dtype) if w_dtype == np.uint8 else c.store(0, w_dtype)
    scale = c.store(2.0**-5, np.float32)
    bias = c.store(c.random.integers(-9000, 9000, weights[0]), np.int32)
    y = c.store(0.5, np.float32), c.store(11, x_dtype)
    c.check(
        c.op("ConvInteger", x, w, x_zero, w_zero, **attributes),
        c.op("QLinearConv", x, scale, x_zero, w, scale, w_zero, *y, bias, **attributes),
        in_kernels=None,
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("channels", [70, 114, 118])
def test_integer_winograd_is_exact_up_to_the_largest_sums(dtype: Any, channels: int) -> None:
    """The first output's sum is just under 2^25 with 114 channels, and over it with 118."""
    c = Case()
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    codes, weights = c.data([1, channels, 18, 21], dtype), c.data([75, channels, 3, 3], np.int8)
    codes[:, :, :6], weights[0], weights[1] = high, 127, -127
    scales = c.store(np.where(np.arange(75) < 2, 2.0**-18, 2.0**-13), np.float32)
    one, zero = c.store(1, np.float32), c.store(0, np.int8)
    x = c.feed(codes), one, c.store(low, dtype)
    y = one, c.store((low + high) // 2, dtype)
    c.check(c.op("QLinearConv", *x, c.store(weights), scales, zero, *y, pads=[1] * 4))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_winograd_adds_a_residual(dtype: Any) -> None:
    c = Case()
    x = requantized(c, c.input(2, 66, 15, 17), 2**-5, 100, dtype)
    y = requantized(c, coded_conv(c, x, 66, 66, 3, 3, pads=[1] * 4), 2**-4, 91, dtype)
    c.check(requantized(c, c.op("Add", y, x), 2**-4, 77, dtype), in_kernels=None, tolerance=0)


@pytest.mark.parametrize(("image", "weights", "attributes"), SHAPES[:16])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_symmetric_weights_go_from_codes_to_codes(
    image: tuple[int, ...], weights: tuple[int, ...], attributes: dict[str, Any], dtype: Any
) -> None:
    c = Case()
    x = requantized(c, c.input(*image), 2**-5, 101, dtype)
    parameters = c.store(2**-10, np.float32), c.store(128 if dtype == np.uint8 else 0, dtype)

    def layer(scale: float, zero: int) -> str:
        w = c.op("DequantizeLinear", c.weight(*weights, dtype=dtype), *parameters)
        return requantized(c, c.op("Conv", x, w, **attributes), scale, zero, dtype)

    y = c.op("Add", layer(2**-4, 77), layer(2**-5, 90))
    c.check(requantized(c, y, 2**-3, 60, dtype), in_kernels=None, tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("w_dtype", [np.uint8, np.int8])
def test_a_quantised_block_rounds_where_the_model_does(dtype: Any, w_dtype: Any) -> None:
    c = Case()
    zero = 127 if dtype == np.uint8 else -3
    x = requantized(c, c.input(2, 20, 15, 17), 2**-5, zero, dtype)
    x = requantized(c, c.op("MaxPool", x, kernel_shape=[2, 2]), 2**-5, zero, dtype)
    y = coded_conv(c, x, 70, 20, 3, 3, dtype=w_dtype, pads=[1] * 4)
    y = requantized(c, relu6(c, y), 2**-4, zero, dtype)
    y = coded_conv(c, y, 70, 1, 3, 3, dtype=w_dtype, pads=[1] * 4, group=70)
    y = requantized(c, y, 2**-5, zero, dtype)
    y = requantized(c, coded_conv(c, y, 20, 70, 1, 1, dtype=w_dtype), 2**-6, zero + 2, dtype)
    y = requantized(c, c.op("Relu", c.op("Add", y, x)), 2**-5, zero, dtype)
    y = c.op("Sigmoid", coded_conv(c, y, 5, 20, 1, 1, dtype=w_dtype))
    # QuantizeLinear, MaxPool and four layers.
    c.check(y, in_kernels=6, tolerance=1e-6)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 20, 7, 9), (20, 18, 2, 2), {"strides": [2, 2]}),
        ((2, 5, 14, 19), (5, 1, 3, 4), {"strides": [2, 2], "pads": [3, 1, 0, 4]}),
        ((1, 4, 3, 4, 9), (4, 3, 2, 4, 3), {"strides": [2, 2, 3], "output_padding": [1, 0, 2]}),
        ((1, 4, 30), (4, 3, 5), {"strides": [3], "dilations": [2], "pads": [9, 1]}),
        ((1, 16, 41), (16, 8, 16), {"strides": [8], "pads": [4, 4]}),
        ((1, 6, 5, 4), (6, 5, 3, 3), {"strides": [2, 3], "output_padding": [1, 2], "group": 2}),
        ((1, 7, 5, 4), (7, 5, 3, 2), {"strides": [2, 3], "output_shape": [10, 11]}),
        ((1, 3, 3, 4, 5), (3, 4, 2, 3, 2), {"dilations": [2, 1, 2], "auto_pad": "SAME_UPPER"}),
        ((2, 8, 50, 47), (8, 24, 3, 3), {"strides": [2, 2], "dilations": [2, 2], "pads": [1] * 4}),
        ((1, 3, 9000), (3, 16, 5), {"strides": [7], "output_padding": [6]}),
        ((2, 19, 6, 150), (19, 1, 4, 4), {"strides": [2, 2], "pads": [1, 2, 3, 0], "group": 19}),
        (
            (1, 9, 3, 4, 5),
            (9, 2, 2, 3, 2),
            {"strides": [3, 1, 2], "dilations": [2] * 3, "group": 3},
        ),
    ],
)
@pytest.mark.parametrize("constant", [True, False])
def test_transposed_convolutions(
    image: tuple[int, ...], weights: tuple[int, ...], attributes: dict[str, Any], constant: bool
) -> None:
    c = Case()
    bias = c.weight(weights[1] * attributes.get("group", 1))
    w = c.weight(*weights) if constant else c.input(*weights)
    c.check(c.op("Relu", c.op("ConvTranspose", c.input(*image), w, bias, **attributes)))


@pytest.mark.parametrize(("image", "weights", "attributes"), [*SHAPES, GROUPED])
def test_weights_may_be_inputs(
    image: tuple[int, ...], weights: tuple[int, ...], attributes: dict[str, Any]
) -> None:
    c = Case()
    y = c.op("Conv", c.input(*image), c.input(*weights), c.input(weights[0]), **attributes)
    c.check(c.op("Relu", y))


@pytest.mark.parametrize("choice", ["auto", ONEDNN])
def test_a_depthwise_input_of_weights_takes_a_residual_of_any_width(choice: str) -> None:
    c = Case()
    x = c.input(1, 29, 8, 8)
    y = c.op("Conv", x, c.input(29, 1, 3, 3), group=29, pads=[1] * 4)
    model = c.model(c.op("Add", y, x))
    flags = "--device", "cpu", "--set", "cpu.isa=portable", "--set", f"cpu.library={choice}"
    actual = cli.run(model, dict(zip(["input0", "input1"], c.inputs, strict=True)), *flags)
    assert_close(actual[0], library.run(model, c.inputs, device="reference")[0], 1e-5, choice)


def test_weights_that_change_are_read_on_every_run() -> None:
    c = Case()
    model = c.model(c.op("Conv", c.input(1, 5, 8, 8), c.input(7, 5, 3, 3), c.input(7)))
    batches = [c.inputs, [c.inputs[0], -c.inputs[1], -c.inputs[2]]]
    (first, second), _ = library.run_each(model, batches, device="cpu", strict="on")
    assert_close(second[0], -first[0], 1e-6, "negated weights")


@pytest.mark.parametrize("setup", SETUPS[1:])
@needs_onednn
def test_onednn_keeps_to_a_narrower_instruction_set(setup: dict[str, str]) -> None:
    """Its limit is for a whole process, so this starts one."""
    c = Case()
    y = conv(c, c.input(*GROUPED[0]), *GROUPED[1], **GROUPED[2])
    model = c.model(c.op("ConvTranspose", y, c.weight(18, 2, 3, 3), strides=[2, 2], group=2))
    flags = "--device", "cpu", "--strict", "--set", f"cpu.isa={setup['cpu.isa']}"
    actual = cli.run(model, {"input0": c.inputs[0]}, *flags, "--set", "cpu.library=onednn")
    assert_close(actual[0], library.run(model, c.inputs, device="reference")[0], 1e-5, str(setup))
