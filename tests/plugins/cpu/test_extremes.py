"""NaN, infinities and huge values reach the outputs that read them, and no others."""

import numpy as np
import pytest
from plugins.cpu.case import SETUPS, Case, kernels
from support import library

SPECIALS = [np.nan, np.inf, -np.inf]
ACTIVATIONS = ["Relu", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Sigmoid", "Tanh", "Gelu"]

#: The op, the image, the weights and the attributes: one or more for each method.
LAYERS = [
    ("Conv", (2, 19, 21, 18), (70, 19, 3, 3), {"pads": [1] * 4}),
    ("Conv", (1, 32, 7, 7), (128, 32, 3, 3), {"pads": [1] * 4}),
    ("Conv", (1, 48, 290), (75, 48, 7), {"pads": [9, 9], "dilations": [3]}),
    ("Conv", (1, 35, 23, 21), (75, 35, 5, 5), {"pads": [2] * 4}),
    ("Conv", (1, 35, 23, 30), (75, 35, 3, 3), {"pads": [2, 3, 2, 3], "dilations": [2, 3]}),
    ("Conv", (1, 20, 4, 11, 12), (40, 20, 3, 3, 3), {"pads": [1] * 6}),
    ("Conv", (1, 40, 21, 5, 6), (75, 40, 5, 1, 1), {"pads": [2, 0, 0, 2, 0, 0]}),
    ("Conv", (1, 5, 12, 23), (9, 5, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
    ("Conv", (1, 13, 9, 11), (13, 1, 3, 3), {"group": 13, "pads": [1] * 4}),
    ("Conv", (1, 12, 9, 8), (18, 2, 3, 3), {"group": 6, "pads": [1] * 4}),
    ("Conv", (1, 15, 9, 8), (15, 5, 3, 3), {"group": 3, "pads": [1] * 4}),
    ("ConvTranspose", (1, 6, 7, 9), (6, 5, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
    ("ConvTranspose", (1, 6, 7, 9), (6, 5, 3, 3), {"strides": [2, 2]}),
    ("ConvTranspose", (1, 6, 30), (6, 5, 3), {"strides": [2], "dilations": [3], "group": 2}),
    ("ConvTranspose", (1, 10, 7, 9), (10, 1, 3, 3), {"strides": [2, 2], "group": 10}),
]


def sprinkled(c, shape, values, dtype=np.float32):
    array = c.data(shape, dtype)
    array.flat[c.random.choice(array.size, len(values), replace=False)] = values
    return array


def check_each_element(c, *outputs, tolerance=2e-4):
    """The tolerance is each element's own, so that a huge one excuses no other."""
    model = c.model(*outputs)
    expected = library.run(model, c.inputs, device="reference")
    for setup in SETUPS:
        actual, plan = library.run_with_plan(model, c.inputs, device="cpu", guard="on", **setup)
        for name, ours, theirs in zip(outputs, actual, expected, strict=True):
            np.testing.assert_allclose(
                ours, theirs, tolerance, tolerance, err_msg=f"{name} {setup}"
            )
    return plan


def activated(c, op, x, dtype=np.float32):
    return c.op(op, x, *([c.store(0, dtype), c.store(6, dtype)] if op == "Clip" else []))


@pytest.mark.parametrize(("op", "image", "weights", "attributes"), LAYERS)
@pytest.mark.parametrize("values", [SPECIALS, [3e38], [-1e20], [1e8]], ids=str)
def test_a_pixel_reaches_only_the_outputs_that_read_it(op, image, weights, attributes, values):
    c = Case()
    w = np.clip(c.data(weights) / 8, -1, 1)
    w.flat[::7] = 0
    x = c.feed(sprinkled(c, image, values))
    kernels(check_each_element(c, c.op(op, x, c.store(w), **attributes)))


@pytest.mark.parametrize(("op", "image", "weights", "attributes"), LAYERS)
@pytest.mark.parametrize("constant", [True, False])
def test_a_weight_reaches_only_the_outputs_that_read_it(op, image, weights, attributes, constant):
    c = Case()
    w = (c.store if constant else c.feed)(sprinkled(c, weights, SPECIALS) / 8)
    kernels(check_each_element(c, c.op(op, c.input(*image), w, **attributes)))


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid"])
def test_a_tile_that_is_summed_directly_adds_its_residual_once(activation):
    c = Case()
    x, residual = c.feed(sprinkled(c, (1, 32, 18, 18), SPECIALS)), c.input(1, 32, 18, 18)
    residual = c.op("MaxPool", residual, kernel_shape=[1, 1])
    y = c.op("Conv", x, c.store(c.data((32, 32, 3, 3)) / 8), c.weight(32), pads=[1] * 4)
    check_each_element(c, c.op(activation, c.op("Add", y, residual)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("constant", [True, False])
def test_an_activation_keeps_nan_alone_and_fused(activation, constant):
    c = Case()
    keep = c.store if constant else c.feed
    results = [c.feed(sprinkled(c, (3, 37), SPECIALS))]
    results.append(c.op("MatMul", c.feed(sprinkled(c, (9, 37), SPECIALS)), keep(c.data((37, 21)))))
    for op, image, weights, attributes in [LAYERS[1], *LAYERS[7:]]:
        x = c.feed(sprinkled(c, image, SPECIALS))
        results.append(c.op(op, x, keep(c.data(weights) / 8), **attributes))
    check_each_element(c, *(activated(c, activation, y) for y in results))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_pools_reductions_and_norms_keep_what_is_not_finite(dtype):
    c = Case()
    x = c.feed(sprinkled(c, (2, 19, 40, 41), [*SPECIALS, 65504, -65504] * 2, dtype))
    y = [c.op(op, x, c.input(19, 1, 1, dtype=dtype)) for op in ("Min", "Max", "PRelu")]
    y += [c.op(op, x) for op in ("GlobalMaxPool", "GlobalAveragePool", "Elu", "Softplus")]
    for op in "MaxPool", "AveragePool", "LpPool":
        y += [c.op(op, x, kernel_shape=[n, n], pads=[n // 2] * 4) for n in (3, 21)]
    for axis in 1, 3:
        y += [c.op(op, x, c.store([axis])) for op in ("ReduceMax", "ReduceMin", "ReduceMean")]
        y += [c.op(op, x, axis=axis) for op in ("Softmax", "LogSoftmax", "ArgMax", "ArgMin")]
    y.append(c.op("LayerNormalization", x, c.weight(41, dtype=dtype)))
    check_each_element(c, *y, tolerance=2e-4 if dtype == np.float32 else 2e-3)


def test_an_infinite_gain_multiplies_the_whole_sum():
    c = Case()
    y = c.op("Add", c.op("MatMul", c.input(9, 8), c.weight(8, 20)), c.weight(20))
    check_each_element(c, c.op("Mul", y, c.store(sprinkled(c, [20], SPECIALS))))
