"""Hand-made graphs of ai.onnx.ml ops."""

from typing import Any

import numpy as np
import onnx
from onnx import helper
from support import graphs, library

DOMAIN = "ai.onnx.ml"


def with_domain(model: onnx.ModelProto, version: int = 3) -> onnx.ModelProto:
    model.opset_import.append(helper.make_opsetid(DOMAIN, version))
    return model


def single(op: str, *inputs: Any, version: int = 3, **attributes: Any) -> onnx.ModelProto:
    outputs = ["y", "z"] if op.endswith("Classifier") else ["y"]
    model, _ = graphs.single(
        f"{DOMAIN}::{op}", inputs, outputs=outputs, variable=len(inputs), **attributes
    )
    return with_domain(model, version)


def run(op: str, *inputs: Any, **attributes: Any) -> list[np.ndarray]:
    return library.run(single(op, *inputs, **attributes), inputs)


def assert_matches_peer(op: str, *inputs: Any, **attributes: Any) -> None:
    model = single(op, *inputs, **attributes)
    for got, want in zip(library.run(model, inputs), graphs.run_peer(model, inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def stump(**changes: Any) -> dict[str, Any]:
    """The nodes of one tree, whose leaf 1 takes x[0] <= 0.5 and whose leaf 2 takes the rest."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
    } | changes


def votes(prefix: str, leaves: list[int], ids: list[int], weights: list[float]) -> dict[str, Any]:
    """For the leaves of tree 0."""
    lists = {"treeids": [0] * len(leaves), "nodeids": leaves, "ids": ids, "weights": weights}
    return {f"{prefix}_{name}": values for name, values in lists.items()}
