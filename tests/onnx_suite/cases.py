"""The node tests of the `onnx` package, which generates them in code. They are cached."""

import os
import pickle
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

STANDARD = "ai.onnx"
NOT_NUMERIC = {TensorProto.UNDEFINED, TensorProto.STRING}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list[TensorProto]
    outputs: list[TensorProto]
    rtol: float
    atol: float


def in_scope(model: onnx.ModelProto, domain: str) -> bool:
    """Whether it has only that domain's ops, and only numeric or bool tensors going in and out."""
    ports = [*model.graph.input, *model.graph.output]
    return all((node.domain or STANDARD) == domain for node in model.graph.node) and all(
        port.type.tensor_type.elem_type not in NOT_NUMERIC for port in ports
    )


def as_proto(value: object) -> TensorProto:
    return value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))


def generate(domain: str) -> list[Case]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case import node

        found = node.collect_testcases()
    cases = []
    for case in found:
        if case.model and case.data_sets and in_scope(case.model, domain):
            inputs, outputs = ([as_proto(value) for value in part] for part in case.data_sets[0])
            cases.append(Case(case.name, case.model, inputs, outputs, case.rtol, case.atol))
    return sorted(cases, key=lambda case: case.name)


def load(domain: str = STANDARD) -> list[Case]:
    home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    cache = Path(os.environ.get("BACKPLANE_CACHE", home / "backplane"))
    path = cache / f"{domain.removeprefix('ai.')}-{onnx.__version__}-node-cases.pickle"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps([tuple(case) for case in generate(domain)]))
        partial.replace(path)
    return [Case(*fields) for fields in pickle.loads(path.read_bytes())]


def with_constant_inputs(case: Case, first: int) -> Case:
    """The inputs from `first` on become initializers, as a real model's weights and axes are."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, value in zip(model.graph.input[first:], case.inputs[first:], strict=False):
        model.graph.initializer.append(value)
        model.graph.initializer[-1].name = port.name
    return case._replace(model=model, inputs=case.inputs[:first])


def with_free_dimensions(case: Case) -> Case:
    """The file gives only the rank of each input."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port in model.graph.input:
        for dimension in port.type.tensor_type.shape.dim:
            dimension.Clear()
    return case._replace(model=model)


# Each form of a case has the same answer, and takes another path through the core.
FORMS = {
    "given": lambda case: case,
    "weights": lambda case: with_constant_inputs(case, 1),
    "constant": lambda case: with_constant_inputs(case, 0),
    "symbolic": with_free_dimensions,
}
