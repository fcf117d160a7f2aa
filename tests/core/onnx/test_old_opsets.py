"""Older forms of ONNX's ops give what ONNX Runtime gives, or what their own spec says."""

import numpy as np
import pytest
from support import graphs, library
from support.graphs import assert_matches_peer, floats, single

X = floats(2, 4, 3, 5)
NOTHING = np.zeros(0, np.float32)
STATISTICS = [floats(4), floats(4) + 1, floats(4) / 2, floats(4) ** 2]
MAPPING, TF_MAPPING = "coordinate_transformation_mode", "tf_half_pixel_for_nn"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


CASES = [
    *[(f"Reduce{kind}", 11, [abs(X)], {"axes": [1, -1]}) for kind in REDUCTIONS.split()],
    ("ReduceLogSum", 13, [i64([1, 2, 8], [30, 4, 70])], {"axes": [1]}),
    ("ReduceLogSumExp", 18, [i64([1, 2, 8], [7, 7, 7]), i64(1)], {}),
    ("ReduceMean", 17, [X], {"keepdims": 0}),
    ("ReduceSum", 13, [X, i64(2)], {}),
    ("Clip", 7, [X], {"min": -0.5, "max": 0.25}),
    ("Clip", 10, [X], {"max": 0.0}),
    ("Pad", 7, [X], {"pads": [0, 0, 1, 2, 0, 1, 0, 3], "value": 1.5}),
    ("Pad", 10, [X.astype(np.float64)], {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [100, -1], "axes": [1, 3]}),
    ("Slice", 9, [X], {"starts": [1], "ends": [2]}),
    ("Split", 11, [X], {"axis": 1, "split": [1, 3], "outputs": ["a", "b"]}),
    ("Split", 13, [X], {"axis": 1, "outputs": ["a", "b"]}),
    ("Split", 13, [X, i64(4, 1)], {"axis": -1, "outputs": ["a", "b"]}),
    ("Squeeze", 11, [floats(1, 3, 1)], {"axes": [-1]}),
    ("Squeeze", 7, [floats(1, 3, 1)], {}),
    ("Unsqueeze", 11, [X], {"axes": [0, -1]}),
    ("TopK", 9, [X], {"k": 2, "axis": 1, "outputs": ["values", "indices"]}),
    *[
        (op, 11, [X], {"axis": axis})
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in (0, 1, 3, -1, -2)
    ],
    ("Softmax", 7, [X], {}),
    ("Dropout", 7, [X], {"ratio": 0.3}),
    ("Scatter", 9, [floats(3, 2), i64([1, 0]), f32([7, 8])], {}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", 9, [X, f32(1, 1, 2, 2.5)], {"mode": "linear"}),
    ("Upsample", 9, [X, f32(1, 1, 3, 1.7)], {"variable": 2}),
    ("Resize", 10, [X, f32(1, 1, 2, 1.7)], {}),
    ("Resize", 10, [X, f32(1, 1, 1.7, 0.6)], {}),
    ("Resize", 10, [X, f32(1, 1, 0.7, 2.4)], {"variable": 2}),
    ("Resize", 10, [X, f32(1, 1, 1.7, 0.6)], {"mode": "linear"}),
    ("Resize", 11, [X, NOTHING, f32(1, 1, 2, 2)], {"mode": "cubic"}),
    ("Resize", 11, [X, NOTHING, NOTHING, i64(2, 4, 7, 3)], {"mode": "linear"}),
    (
        "Resize",
        11,
        [X, NOTHING, NOTHING, i64(2, 4, 7, 3)],
        {MAPPING: TF_MAPPING, "nearest_mode": "floor"},
    ),
    *[
        ("Resize", 11, [X, NOTHING, f32(1, 1, 2.5, 0.7)], {"mode": mode, MAPPING: TF_MAPPING})
        for mode in ("nearest", "linear")
    ],
    ("BatchNormalization", 7, [X, *STATISTICS], {"spatial": 1, "momentum": 0.5}),
    ("BatchNormalization", 7, [X, *[abs(floats(4, 3, 5)) + i for i in range(4)]], {"spatial": 0}),
    ("BatchNormalization", 9, [X, *STATISTICS], {"epsilon": 0.1}),
    ("GridSample", 16, [X, floats(2, 3, 3, 2) / 2], {"mode": "bilinear"}),
    ("GridSample", 16, [X, floats(2, 3, 3, 2) / 2], {"mode": "bicubic"}),
    ("RoiAlign", 10, [X, f32([0, 0, 3, 2], [1, 1, 4, 2]), i64(1, 0)], {"output_width": 2}),
    ("DFT", 17, [floats(2, 4, 3, 1)], {}),
    ("DFT", 17, [floats(2, 4, 3, 2)], {"axis": 2}),
    ("HammingWindow", 17, [np.array(9)], {}),
    ("LayerNormalization", 12, [X, floats(5), floats(5) + 1], {"axis": -1, "epsilon": 0.01}),
    ("SimplifiedLayerNormalization", 14, [X, floats(5)], {"axis": -1, "epsilon": 0.01}),
]


@pytest.mark.parametrize(("op", "opset", "operands", "attributes"), CASES)
def test_an_old_form_matches_onnx_runtime(op, opset, operands, attributes):
    assert_matches_peer(*single(op, operands, opset, **attributes))


@pytest.mark.parametrize("x", [X, floats(3, 4), floats(0, 4)])
def test_old_softmax_joins_dimensions_when_the_rank_is_unknown(x):
    model, inputs = single("Softmax", [x], 11)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_matches_peer(model, inputs)


@pytest.mark.parametrize("scale", [1 / 3, 0.6, 0.7, 0.9, 1.1, 1.2, 2.4])
@pytest.mark.parametrize("opset", [10, 13])
def test_nearest_takes_the_same_pixels_at_a_scale_that_f32_cannot_hold(opset, scale):
    roi = [None] if opset > 10 else []
    operands = [floats(1, 1, 2, 60), *roi, f32(1, 1, 1, scale)]
    assert_matches_peer(*single("Resize", operands, opset))
    if opset > 10:
        floored = {MAPPING: "asymmetric", "nearest_mode": "floor"}
        assert_matches_peer(*single("Resize", operands, opset, **floored))


def test_old_group_normalization_scales_whole_groups():
    groups = X.reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    want = (unit * f32([2], [3]) + f32([10], [20])).reshape(X.shape)
    model, inputs = single("GroupNormalization", [X, f32(2, 3), f32(10, 20)], 18, num_groups=2)
    np.testing.assert_allclose(library.run(model, inputs)[0], want, rtol=1e-5)


def test_ops_before_opset_7_run_where_they_mean_the_same():
    model = graphs.parse(
        """g (float[2, 2] x) => (float[4] y) <float[2] b = {1, -5}> {
            sum = Add <broadcast = 1, consumed_inputs = [0, 0]> (x, b)
            positive = Relu <consumed_inputs = [0]> (sum)
            y = Reshape <shape = [4]> (positive)
        }""",
        opset=4,
    )
    assert library.run(model, [f32([1, 2], [3, 9])])[0].tolist() == [2, 0, 4, 4]


def test_ops_before_opset_7_that_meant_something_else_are_refused():
    model, _ = single("Add", [X, floats(4)], 6, broadcast=1, axis=1)
    with pytest.raises(library.StatusError, match=r"\(Add\).*before opset 7"):
        library.load(model)
