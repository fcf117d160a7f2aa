"""Small ONNX models for tests, and ONNX Runtime's answers for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from support import library

IR_VERSION = 10


def floats(*shape: int) -> np.ndarray:
    """Values that depend only on the shape."""
    return np.asarray(np.random.default_rng([7, *shape]).normal(size=shape), np.float32)


def port(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto] = (),
    outputs: Sequence[str] = ("y",),
    opset: int = 21,
    **graph_fields: Any,
) -> onnx.ModelProto:
    """The outputs have no declared types."""
    ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "test", inputs, ports, **graph_fields)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def parse(text: str, opset: int = 21) -> onnx.ModelProto:
    """From ONNX's text form: a graph, then any functions of the domain `local`."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text)


def single(
    op: str,
    operands: Sequence[np.ndarray | None],
    opset: int = 21,
    outputs: Sequence[str] = ("y",),
    variable: int = 1,
    **attributes: Any,
) -> tuple[onnx.ModelProto, list[np.ndarray]]:
    """One node, as "Op" or "domain::Op", and its inputs. All but `variable` operands are stored."""
    domain, _, op = op.rpartition("::")
    names = ["" if array is None else f"x{i}" for i, array in enumerate(operands)]
    given = [(i, array) for i, array in enumerate(operands) if array is not None]
    built = model(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        [port(names[i], array) for i, array in given if i < variable],
        [name for name in outputs if name],
        opset,
        initializer=[numpy_helper.from_array(a, names[i]) for i, a in given if i >= variable],
    )
    return built, [array for i, array in given if i < variable]


def run_peer(built: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(built.SerializeToString(), options)
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    return session.run(None, feeds)


def assert_matches_peer(
    built: onnx.ModelProto, inputs: Sequence[np.ndarray], atol: float = 1e-5
) -> None:
    """On `reference` and on the default device."""
    expected = run_peer(built, inputs)
    for device in ("reference", "auto"):
        for got, want in zip(library.run(built, inputs, device=device), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol, strict=True)
