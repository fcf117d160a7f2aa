"""Small models for tests, in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def parse(graph: str, **weights: np.ndarray) -> onnx.ModelProto:
    """A model from "(float[N] x) => (y) { y = Relu(x) }". Nodes take their output's name."""
    header = '<ir_version: 10, opset_import: ["": 23, "com.example": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def save(folder: Path, graph: str, **weights: np.ndarray) -> Path:
    """The same as a file in `folder`."""
    path = folder / "model.onnx"
    onnx.save(parse(graph, **weights), path)
    return path


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    """Seeded normal f32 values."""
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
