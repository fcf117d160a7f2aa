"""Sums over millions of values do not drift."""

import numpy as np
import pytest
from plugins.cpu.case import Case
from support import library

from plugins import long_sums


@pytest.mark.parametrize("name", long_sums.NAMES)
def test_a_long_sum_does_not_drift(name):
    def run(model, inputs):
        return library.run(model, list(inputs.values()), device="cpu", strict="on")

    long_sums.check(name, 3_000_001, run)


@pytest.mark.parametrize("depth", [60_001, 600_001])
@pytest.mark.parametrize("rows", [1, 7])
def test_a_deep_layer_does_not_drift(depth, rows):
    c = Case()
    x = c.feed(np.full((rows, depth), 0.1, np.float32))
    model = c.model(c.op("MatMul", x, c.store(np.ones((depth, 3), np.float32))))
    (y,) = library.run(model, c.inputs, device="cpu")
    np.testing.assert_allclose(y, depth * long_sums.TENTH, rtol=2e-5)


@pytest.mark.parametrize(
    ("image", "attributes"),
    [
        ((2, 19, 40, 45), {"kernel_shape": [21, 23], "pads": [10, 3, 9, 20]}),
        ((1, 3, 5000), {"kernel_shape": [1100], "strides": [7], "pads": [600, 0], "ceil_mode": 1}),
        ((1, 2, 9000), {"kernel_shape": [1100], "strides": [1500]}),
        ((1, 2, 3000), {"kernel_shape": [1030], "dilations": [2], "pads": [5, 9]}),
        ((1, 5, 12, 14, 13), {"kernel_shape": [9, 11, 12], "auto_pad": "SAME_LOWER"}),
    ],
)
def test_wide_windows_are_pooled_an_axis_at_a_time(image, attributes):
    c = Case()
    x = c.input(*image)
    y = [c.op("MaxPool", x, **attributes)]
    y += [c.op("AveragePool", x, count_include_pad=n, **attributes) for n in (0, 1)]
    y += [c.op("LpPool", x, p=p, **attributes) for p in (1, 2)]
    c.check(*y, in_kernels=None)
