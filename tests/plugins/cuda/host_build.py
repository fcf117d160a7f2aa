"""Runs models on the cuda plugin's host build, and says which CUDA calls that made."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import cli

BUILD = cli.BINARY.parents[1]
REAL = BUILD / "lib/backplane/cuda.so"
PLUGIN = BUILD / "tests/plugins/cuda/cuda_host.so"
STAND_IN = PLUGIN.with_name("libhost_cuda.so")

needed = pytest.mark.skipif(not PLUGIN.exists(), reason="the CUDA toolkit was not found")

F32, F16 = np.dtype(np.float32), np.dtype(np.float16)
BF16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
#: Of the largest element: a few roundings at that precision.
TOLERANCE = {F32: 1e-5, F16: 4e-3, BF16: 3e-2}


@dataclass
class Result:
    outputs: list[np.ndarray]
    report: Any
    calls: Counter[str]

    def launches(self) -> int:
        """Of our kernels and the libraries'."""
        kinds = ("launch", "matmul", "convolution")
        return sum(count for call, count in self.calls.items() if call.startswith(kinds))


def run(
    model: cli.Model,
    inputs: cli.Arrays,
    *flags: cli.Argument,
    device: str = "cuda",
    env: Mapping[str, str] | None = None,
) -> Result:
    with tempfile.NamedTemporaryFile("r") as log:
        flags = ("--plugin", PLUGIN, "--device", device, *flags)
        settings = {"HOST_CUDA_LOG": log.name, **(env or {})}
        outputs, report = cli.run_with_report(model, inputs, *flags, env=settings)
        return Result(outputs, report, Counter(Path(log.name).read_text().splitlines()))


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float | None = None) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype not in TOLERANCE:
        np.testing.assert_array_equal(actual, expected)
        return
    wide = expected.astype(np.float64)
    scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    limit = (tolerance or TOLERANCE[expected.dtype]) * scale
    np.testing.assert_allclose(actual.astype(np.float64), wide, rtol=0, atol=limit)


def run_like_reference(
    model: cli.Model, inputs: cli.Arrays, *flags: cli.Argument, **options: Any
) -> Result:
    """Runs every node on cuda, with guarded and poisoned outputs, and compares the results."""
    result = run(model, inputs, "--strict", "--set", "guard=on", *flags, **options)
    expected = cli.run(model, inputs, "--device", "reference")
    for actual, wanted in zip(result.outputs, expected, strict=True):
        assert_close(actual, wanted)
    return result


def model_of(
    text: str, inputs: cli.Arrays, constants: cli.Arrays | None = None, outputs: str = "y"
) -> onnx.ModelProto:
    """`text` has nodes in ONNX's text syntax, separated by semicolons."""
    graph = helper.make_graph(
        [onnx.parser.parse_node(node.strip()) for node in text.split(";")],
        "case",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [numpy_helper.from_array(x, name) for name, x in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 29)])


def randoms(dtype: np.dtype, scale: float = 1, **shapes: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Seeded by the names and shapes."""
    return {
        name: np.asarray(
            scale * np.random.default_rng([*name.encode(), *shape]).standard_normal(shape)
        ).astype(dtype)
        for name, shape in shapes.items()
    }
