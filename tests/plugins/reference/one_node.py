"""Models of one node, and what `reference` and ONNX Runtime make of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from support import cli


class OneNode:
    """A node whose inputs are all graph inputs. `None` leaves an optional one out."""

    def __init__(
        self,
        op: str,
        inputs: Sequence[Any],
        outputs: int = 1,
        opset: int = 22,
        domain: str = "",
        **attributes: Any,
    ) -> None:
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        self.inputs = {n: np.asarray(value) for n, value in zip(names, inputs, strict=True) if n}
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            op,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in self.inputs.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in results],
        )
        opsets = [helper.make_opsetid("", opset)]
        if domain:
            opsets.append(helper.make_opsetid(domain, 1))
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self) -> list[np.ndarray]:
        return cli.run(self.model, self.inputs, "--device", "reference")

    def run_on_onnxruntime(self) -> list[np.ndarray]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return session.run(None, self.inputs)

    def assert_gives(self, *expected: np.ndarray, tolerance: float = 0) -> None:
        for got, wanted in zip(self.run(), expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if got.dtype.kind in "iub":
                np.testing.assert_array_equal(got, wanted)
            else:
                wide = [array.astype(np.float64) for array in (got, wanted)]
                np.testing.assert_allclose(wide[0], wide[1], rtol=tolerance, atol=tolerance)

    def assert_matches_onnxruntime(self, tolerance: float = 2e-5) -> None:
        self.assert_gives(*self.run_on_onnxruntime(), tolerance=tolerance)


def floats(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape).astype(np.float32)
