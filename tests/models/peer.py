"""ONNX Runtime as the oracle."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def with_unsigned_weights(file: Path) -> bytes:
    """The same function, with 128 added to the i8 weights of MatMulInteger and their zero points.

    On a CPU without VNNI, ONNX Runtime's products of u8 and i8 saturate at 16 bits. Its products of
    u8 and u8 are exact everywhere.
    """
    model = onnx.load(file)
    products = [node for node in model.graph.node if node.op_type == "MatMulInteger"]
    names = {name for node in products for name in node.input[1::2]}
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.data_type == onnx.TensorProto.INT8:
            shifted = numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(shifted, np.uint8), tensor.name))
    del model.graph.value_info[:]
    return model.SerializeToString()


def session(model: Path | bytes) -> Any:
    """Its own rewrites are off, so that it computes what the file says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def integer_session(model: Path) -> Any:
    """With its integer kernels, in the mode in which they do not saturate."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst output's largest error, as a share of its largest element. NaN is infinite."""
    worst = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        exact = wanted.astype(np.float64)
        error = np.abs(got - exact).max(initial=0) / np.abs(exact).max(initial=1e-30)
        worst = max(worst, np.inf if np.isnan(error) else float(error))
    return worst
