"""What both the tiny and the real models must show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from support import library

from models import peer, zoo

#: For quantised and f16 files, rounding at other places than the peer's moves the outputs further.
TOLERANCES = {"f16": 1e-2, "int8": 5e-2, "qdq": 5e-2}
TOLERANCE = 1e-4
HEAVY = {"Conv", "MatMul", "Gemm", "MatMulInteger", "MatMulNBits", "Softmax"}


def tolerance(name: str) -> float:
    return TOLERANCES.get(name.rpartition("-")[2], TOLERANCE)


def assert_matches(name: str, batches: Sequence[zoo.Inputs], **options: str) -> Any:
    """One program gives ONNX Runtime's answers for each batch in turn. Returns its plan."""
    session = peer.session(zoo.path(name))
    feeds = [list(batch.values()) for batch in batches]
    results, plan = library.run_each(zoo.path(name), feeds, **options)
    for batch, outputs in zip(batches, results, strict=True):
        assert peer.relative_error(outputs, session.run(None, batch)) <= tolerance(name)
    return plan


def devices_of(plan: Any, *ops: str) -> set[str]:
    return {node["device"] for node in plan["nodes"] if node["op"] in ops}


def assert_heavy_work_on_cpu(plan: Any) -> None:
    norms = {node["op"] for node in plan["nodes"] if node["op"].endswith("Normalization")}
    assert devices_of(plan, *HEAVY, *norms, "ReduceMean") == {"cpu:0"}


def assert_raised(plan: Any) -> None:
    """For a transformer: nothing is left of the exporters' spelling of its larger ops."""
    parts = {
        "Softmax": {"Attention"},
        "Erf": {"Gelu"},
        "Tanh": {"Gelu"},
        "ReduceMean": {"LayerNormalization", "RMSNormalization"},
    }
    ran = [node for node in plan["nodes"] if node["op"] in parts and node["how"] != "skipped"]
    assert [node["name"] for node in ran if node["ran_as"] not in parts[node["op"]]] == []
    assert any(node["ran_as"] == "Attention" for node in ran)
