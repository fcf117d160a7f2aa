"""What both the tiny and the real models must show."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
from support import cli, library

from models import peer, zoo

#: For quantised and f16 files, rounding at other places than the peer's moves the outputs further.
TOLERANCES = {"f16": 1e-2, "int8": 5e-2, "qdq": 5e-2}
TOLERANCE = 1e-4
HEAVY = {"Conv", "MatMul", "Gemm", "MatMulInteger", "MatMulNBits", "Softmax"}


def tolerance(name: str) -> float:
    return TOLERANCES.get(name.rpartition("-")[2], TOLERANCE)


def assert_matches(name: str, batches: Sequence[zoo.Inputs], **options: str) -> Any:
    """One program gives ONNX Runtime's answers for each batch in turn. Returns its plan."""
    file = zoo.path(name)
    session = peer.session(peer.with_unsigned_weights(file) if name.endswith("int8") else file)
    feeds = [list(batch.values()) for batch in batches]
    results, plan = library.run_each(file, feeds, **options)
    for batch, outputs in zip(batches, results, strict=True):
        assert peer.relative_error(outputs, session.run(None, batch)) <= tolerance(name)
    return plan


def assert_matches_without_cpu_plugin(name: str, folder: Path) -> None:
    """Runs a copy of the command, whose folder of plugins has no `cpu` and none for a GPU."""
    left_out = shutil.ignore_patterns("cpu.so", "cuda*", "opencl*")
    shutil.copytree(cli.BINARY.parents[1] / "lib", folder / "lib", symlinks=True, ignore=left_out)
    (folder / "bin").mkdir()
    binary = Path(shutil.copy(cli.BINARY, folder / "bin"))
    inputs = zoo.inputs(name)
    flags: list[cli.Argument] = [
        *cli.input_flags(inputs, folder),
        "--output-dir",
        folder,
        "--report",
        folder / "report",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cli, "BINARY", binary)
        result = cli.backplane("run", zoo.path(name), *flags)
    expected = peer.session(zoo.path(name)).run(None, inputs)
    assert peer.relative_error(cli.read_outputs(folder), expected) <= TOLERANCE
    assert devices_of(json.loads((folder / "report").read_text()), *HEAVY) == {"reference:0"}
    assert "without cpu, host work runs on reference" in result.stdout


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
