"""The benchmark's checks and arithmetic. Nothing here is timed."""

import numpy as np
import pytest

from bench.machine import Machine
from bench.measure import Result, check
from bench.report import Report

EXPECTED = np.array([3, -4], np.float32)


@pytest.mark.parametrize(
    ("outputs", "exact", "passes"),
    [
        ([3.0001, -4], True, True),
        ([3.01, -4], True, False),
        ([3.01, -4], False, True),
        ([4, -3], False, False),
        ([np.nan, -4], True, False),
        ([np.nan, -4], False, False),
        ([3], False, False),
    ],
)
def test_outputs_that_differ_fail_the_check(outputs, exact, passes):
    result = Result("bert", "backplane", "f32")
    check(result, exact, np.array(outputs, np.float32), EXPECTED)
    assert (result.failure == "") == passes


def test_ratios_pair_each_round_and_failures_are_shown():
    results = [
        Result("bert", "backplane", "f32", rounds_ms=[10, 20, 10]),
        Result("bert", "onnxruntime", "f32", rounds_ms=[10, 40, 30]),
        Result("vit", "backplane", "f32", rounds_ms=[1, 1, 1]),
        Result("vit", "onnxruntime", "f32", rounds_ms=[8, 8, 8]),
        Result("vit", "openvino", "f32", failure="it cannot load"),
    ]
    text = Report(Machine("a processor", 2, False, 400), results).markdown()
    assert "**2.00x** (1.50 to 2.50)" in text
    assert "| Geometric mean |  |  |  | **4.00x** | - |" in text
    assert "OpenVINO (f32) was not timed on ViT-B/16: it cannot load" in text
