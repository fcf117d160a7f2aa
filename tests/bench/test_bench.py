"""The benchmark's checks and arithmetic. Nothing here is timed."""

import numpy as np
import pytest

from bench.callers import QueryResult
from bench.language import LanguageResult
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
    text = Report(Machine("a processor", 2, False, 400, 40), results).markdown()
    assert "**2.00x** (1.50 to 2.50)" in text
    assert "| Geometric mean |  |  |  | **4.00x** | - |" in text
    assert "OpenVINO (f32) was not timed on ViT-B/16: it cannot load" in text


def test_each_group_has_its_own_mean_and_each_row_its_share_of_the_peak():
    results = [
        Result(row, runtime, "f32", rounds_ms=[ms], multiply_adds=1e9)
        for row, theirs in {"swin": 10, "unet": 10, "pvt": 20, "gru": 80}.items()
        for runtime, ms in (("backplane", 10), ("onnxruntime", theirs))
    ]
    text = Report(Machine("a processor", 2, False, 400, 40), results).markdown()
    tuned, held_out = text.split("### ")[1:3]
    assert "| Geometric mean |  |  |  | **1.00x** |" in tuned
    assert "| Geometric mean |  |  |  | **4.00x** |" in held_out
    assert held_out.count("| 50% |") == 2


def test_the_isolated_plugin_is_held_against_the_one_in_process():
    results = [
        Result("resnet50", "backplane", "f32", rounds_ms=[19, 19, 19]),
        Result("resnet50", "isolated", "f32", rounds_ms=[20, 20, 20]),
    ]
    text = Report(Machine("a processor", 2, False, 400, 40), results).markdown()
    assert "| ResNet-50 | 19.0 | 20.0 | **0.95x**" in text.split("in a child process")[1]


def test_language_rows_are_held_against_the_fastest_peer_of_each_phase():
    def timed(row, runtime, prompt_ms, token_ms):
        times = {"rounds_ms": [prompt_ms], "token_ms": [token_ms] * 3}
        return LanguageResult(row, runtime, "int4", token_bytes=100e6, **times)

    results = [
        timed("135m-200", "backplane", 100, 5),
        timed("135m-200", "genai", 200, 20),
        timed("135m-200", "llama.cpp", 400, 10),
        timed("360m-200", "backplane", 100, 10),
        timed("360m-200", "genai", 800, 5),
        LanguageResult("360m-200", "llama.cpp", "int4", failure="it cannot load"),
    ]
    text = Report(Machine("a processor", 2, False, 400, 40), results).markdown()
    prompts, decoding = text.split("### ")[1:3]
    assert "135M, 200 tokens | 2000 | 1000 | 500 | - | **2.00x** |" in prompts
    assert "| Geometric mean |  |  |  |  | **4.00x** |" in prompts
    assert "| 200 | 50.0 | 100 | - | **2.00x** (2.00 to 2.00) | 50%, 12%, 25%, - |" in decoding
    assert "| Geometric mean |  |  |  |  | **1.00x** |" in decoding
    assert "llama.cpp (int4) was not timed on SmolLM2 360M, 200 tokens: it cannot load" in text


def test_callers_are_shown_as_rates_and_queries_as_percentiles():
    row, times = "minilm-16/one thread alone", list(np.linspace(1, 101, 101))
    results = [
        Result(row, "backplane", "f32", rounds_ms=[2]),
        Result(row, "onnxruntime", "f32", rounds_ms=[5]),
        QueryResult("query/beside a batch", "backplane", "f32", latencies_ms=times, batch_ms=[400]),
    ]
    text = Report(Machine("a processor", 2, False, 400, 40), results).markdown()
    assert "| MiniLM 1x16, one thread alone | 500 | 200 | - | **2.50x** | - |" in text
    assert "| Backplane, beside a batch | 51.0 | 100 | 101 | 400 |" in text
