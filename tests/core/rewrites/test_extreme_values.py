"""Rewrites, decompositions and fusions against the graph as written, on extreme values."""

import numpy as np
import pytest
from core.rewrites.random_graphs import SEEDS, Attention, Convolutions, Draw, Formulas
from support import library

PARTS = """Abs Add Cast Concat Conv ConvTranspose Div Erf Exp Less Log MatMul Max Min Mul ReduceMax
    ReduceMean ReduceSum Slice Softplus Sqrt Sub Tanh Transpose Where"""
SETUPS = [
    {"device": "reference"},
    {"device": "cpu", "guard": "on"},
    {"device": "sim", "sim.devices": "1", "sim.ops": ",".join(PARTS.split())},
]
F16_MAX = float(np.finfo(np.float16).max)


def as_written(net, outputs):
    return library.run(net.model(*outputs), net.inputs, device="reference", rewrite="off")


def rewritten(net, outputs):
    for setup in SETUPS:
        yield setup["device"], library.run_with_plan(net.model(*outputs), net.inputs, **setup)[0]


def largest(array):
    return np.abs(array[np.isfinite(array)]).max(initial=0)


@pytest.mark.parametrize("family", [Attention, Convolutions, Formulas])
def test_nan_and_infinities_reach_the_same_elements(family):
    for seed in SEEDS:
        net = family(seed, wild=True)
        outputs = net.build()
        expected = as_written(net, outputs)
        for device, actual in rewritten(net, outputs):
            for got, want in zip(actual, expected, strict=True):
                allowed, where = 1e-4 * max(largest(want), 1), f"seed {seed} on {device}"
                np.testing.assert_allclose(got, want, 0, allowed, err_msg=where, strict=True)


@pytest.mark.parametrize("family", [Convolutions, Formulas])
def test_f16_is_no_further_from_the_exact_result_than_the_file_is(family):
    compared = 0
    for seed in SEEDS:
        wide, net = (family(seed, near_f16s_limits=True, dtype=t) for t in (np.float32, np.float16))
        outputs = net.build()
        assert wide.build() == outputs
        values = [name for node in wide.graph.node for name in node.output]
        exact = dict(zip(values, as_written(wide, values), strict=True))
        # A step that overflows in the file may stay finite once it is part of a larger one.
        if max(largest(value) for value in exact.values()) > 0.99 * F16_MAX:
            continue
        compared += 1
        written = as_written(net, outputs)
        for device, actual in rewritten(net, outputs):
            for name, got, want in zip(outputs, actual, written, strict=True):
                allowed = 3 * largest(want - exact[name]) + 1e-2 * largest(exact[name]) + 2.0**-22
                where = f"seed {seed} on {device}"
                np.testing.assert_allclose(got, exact[name], 0, allowed, err_msg=where)
    assert compared > len(SEEDS) / 2


def scaled_conv(x, weight, scale, op):
    net = Draw(0, dtype=np.float16)
    image = net.feed(np.full((1, 4, 3, 3), x, float))
    y = net.op("Conv", image, net.number(np.full((4, 4, 1, 1), weight)))
    if op == "Mul":
        return net, net.op("Mul", y, net.number(np.full((4, 1, 1), scale)))
    parts = (net.number(np.full(4, value)) for value in (scale, 0, 0, 1))
    return net, net.op("BatchNormalization", y, *parts, epsilon=0.0)


@pytest.mark.parametrize("op", ["Mul", "BatchNormalization"])
@pytest.mark.parametrize(
    ("x", "weight", "scale", "folds"),
    [(2.0**-10, 128, 1024, False), (4096, 2.0**-13, 2.0**-13, False), (2, 0.25, 8, True)],
)
def test_a_scale_folds_into_f16_weights_only_if_they_can_hold_it(op, x, weight, scale, folds):
    net, y = scaled_conv(x, weight, scale, op)
    [actual], plan = library.run_with_plan(net.model(y), net.inputs, device="reference")
    np.testing.assert_array_equal(actual, 4 * x * weight * scale)
    assert (plan["nodes"][1]["ran_as"] == "Conv") == folds


def test_a_bias_that_would_overflow_f16_is_not_folded():
    net = Draw(0, dtype=np.float16)
    x = net.feed(np.full((1, 1, 2), -4e4))
    y = net.op("Conv", x, net.number([[[1]]]), net.number([4e4]))
    for device, [actual] in rewritten(net, [net.op("Add", y, net.number(4e4))]):
        np.testing.assert_array_equal(actual, 4e4, err_msg=device)


def test_a_scale_that_would_overflow_a_group_norm_s_is_not_joined():
    net = Draw(0, dtype=np.float16)
    x = net.feed(np.ones((1, 2, 3)))
    y = net.op("GroupNormalization", x, net.number([512, 512]), net.number([1, 1]), num_groups=1)
    for device, [actual] in rewritten(net, [net.op("Mul", y, net.number([[512], [512]]))]):
        np.testing.assert_array_equal(actual, 512, err_msg=device)


@pytest.mark.parametrize("stored", [True, False])
def test_explicit_padding_still_meets_an_infinite_weight(stored):
    net = Draw(0)
    weights = np.float32([[[np.inf, 1]]])
    padded = net.op("Pad", net.feed(np.ones((1, 1, 2))), net.ints(0, 0, 1, 0, 0, 0))
    y = net.op("Conv", padded, net.store(weights) if stored else net.feed(weights))
    for device, [actual] in rewritten(net, [y]):
        np.testing.assert_array_equal(actual, [[[np.nan, np.inf]]], err_msg=device)
