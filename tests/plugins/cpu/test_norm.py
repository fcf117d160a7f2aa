"""Softmax and the norms over rows."""

import numpy as np
import pytest
from plugins.cpu.case import Case


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1,), 0), ((300, 67), -1), ((3, 50, 131), 1), ((5, 2, 3), 0)]
)
def test_softmax_takes_any_axis_and_large_values(op, shape, axis):
    case = Case()
    case.check(case.op(op, case.feed(np.float32(30) * case.data(shape) - 500), axis=axis))


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_hides_minus_infinity_and_keeps_nan(axis):
    case = Case()
    rows = np.array([[-np.inf, 0, 0], [np.nan, 0, 0], [-np.inf] * 3], np.float32)
    [y] = case.check(case.op("Softmax", case.feed(rows if axis else rows.T.copy()), axis=axis))
    np.testing.assert_array_equal((y if axis else y.T)[0], [0, 0.5, 0.5])


@pytest.mark.parametrize("shape", [(2,), (2, 3)])
def test_log_softmax_keeps_a_result_very_near_zero(shape):
    case = Case()
    x = np.zeros(shape, np.float32)
    x[1] = -20
    [y] = case.check(case.op("LogSoftmax", case.feed(x), axis=0))
    np.testing.assert_allclose(y[0], -np.exp(-20), rtol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((2, 3), -1), ((300, 83), 1), ((2, 5, 64), 1)])
def test_norms_match_with_and_without_their_options(shape, axis):
    case = Case()
    x, scale, bias = case.input(*shape), case.weight(*shape[axis:]), case.input(*shape[axis:])
    case.check(
        *case.node("LayerNormalization", 3, x, scale, bias, axis=axis),
        case.op("LayerNormalization", x, scale, axis=axis, epsilon=0.1),
        case.op("RMSNormalization", x, scale, axis=axis),
        in_kernels=3,
    )


def test_layer_norm_is_not_swamped_by_a_large_mean():
    case = Case()
    x = case.feed(np.tile(np.float32([4095, 4097]), (2, 32)))
    [y] = case.check(case.op("LayerNormalization", x, case.store(np.ones(64, "f4")), epsilon=0.0))
    np.testing.assert_allclose(y, np.tile([-1, 1], (2, 32)), atol=1e-6)


def test_a_scale_that_broadcasts_is_still_right():
    case = Case()
    y = case.op("LayerNormalization", case.input(4, 4), case.weight(4, 1))
    case.check(y, in_kernels=None)
