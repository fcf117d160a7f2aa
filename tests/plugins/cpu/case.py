"""Small seeded models, run on cpu with each instruction set and compared with reference."""

from __future__ import annotations

import functools
import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import cli, library

#: Three threads cut work unevenly, whatever the machine.
SETUPS = [{"cpu.isa": "auto", "threads": "3"}, {"cpu.isa": "avx2"}, {"cpu.isa": "portable"}]
needs_onednn = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has oneDNN")
ONEDNN = pytest.param("onednn", marks=needs_onednn)
BF16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


@functools.cache
def has_bf16() -> bool:
    rows = cli.backplane_json("ops", "cpu")["ops"]
    return any(row["op"] == "MatMul" and "bf16" in row["dtypes"][0] for row in rows)


def kernels(plan: Any) -> int:
    """How many kernels the plan's nodes ran in. Fails if one of them was not on cpu."""
    ran = [node for node in plan["nodes"] if node["how"] not in ("folded", "shape", "skipped")]
    assert [node for node in ran if node["device"] != "cpu:0"] == []
    return len({node["fused_into"] or node["name"] for node in ran})


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float, where: str) -> None:
    """Integers must be equal. Floats may differ by `tolerance` times the largest."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
    wide = expected.astype(np.float64)
    largest = 0 if expected.dtype.kind in "iub" else np.abs(wide[np.isfinite(wide)]).max(initial=0)
    np.testing.assert_allclose(
        actual.astype(np.float64), wide, rtol=0, atol=tolerance * largest, err_msg=where
    )


class Case:
    """Builds a model, and keeps an input for each of its inputs."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.graph = helper.make_graph([], "case", [], [])
        self.inputs: list[np.ndarray] = []

    def data(self, shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
        """Normal floats, integers over the whole range, or mostly true."""
        if np.dtype(dtype) == bool:
            return np.asarray(self.random.random(shape) < 0.7)
        if np.dtype(dtype).kind in "iu":
            limits = np.iinfo(dtype)
            return np.asarray(self.random.integers(limits.min, limits.max + 1, shape), dtype)
        return np.asarray(self.random.standard_normal(shape), np.float32).astype(dtype)

    def feed(self, array: np.ndarray, varying: int = 0) -> str:
        """An input whose first `varying` dimensions the model leaves open."""
        name = f"input{len(self.inputs)}"
        shape = [f"{name}_{i}" if i < varying else n for i, n in enumerate(array.shape)]
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        self.inputs.append(array)
        return name

    def store(self, array: Any, dtype: Any = None) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array, dtype), name))
        return name

    def input(self, *shape: int, dtype: Any = np.float32) -> str:
        return self.feed(self.data(shape, dtype))

    def weight(self, *shape: int, dtype: Any = np.float32) -> str:
        return self.store(self.data(shape, dtype))

    def node(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs. `op` may be "domain::Op"."""
        domain, _, op = op.rpartition("::")
        name = f"{op}{len(self.graph.node)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        self.graph.node.append(
            helper.make_node(op, inputs, outputs, name, None, domain, **attributes)
        )
        return outputs

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.node(op, 1, *inputs, **attributes)[0]

    def model(self, *outputs: str) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10)
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs)
        return model

    def check(
        self, *outputs: str, in_kernels: int | None = 1, tolerance: float = 1e-5, **options: str
    ) -> list[np.ndarray]:
        """Compares, and asserts the number of kernels unless that is None. Returns the outputs.

        With options, which reference does not get, only the machine's own instructions are tried.
        """
        model = self.model(*outputs)
        expected = library.run(model, self.inputs, device="reference")
        for setup in SETUPS[:1] if options else SETUPS:
            settings = setup | options | {"device": "cpu", "guard": "on"}
            actual, plan = library.run_with_plan(model, self.inputs, **settings)
            for ours, theirs in zip(actual, expected, strict=True):
                assert_close(ours, theirs, tolerance, str(setup))
            if in_kernels is not None:
                assert kernels(plan) == in_kernels, plan["nodes"]
        return actual
