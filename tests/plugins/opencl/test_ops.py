"""Every declared op, the paths that `check` does not reach, and whole models, on PoCL."""

import json
import sys

import numpy as np
import pytest
from models import checks, peer, zoo
from support import cli, model_text
from support.build import shell
from support.model_text import noise

from plugins import long_sums
from plugins.opencl import pocl

TINY = ["bert-sdpa-traced", "bert-sdpa-traced-f16", "llama-sdpa-dynamo", "resnet-dynamo"]
REAL = [pytest.param(name, marks=pytest.mark.models) for name in ("minilm", "resnet50-traced")]


def run(model, inputs, *flags, device="opencl"):
    return cli.run_with_report(model, inputs, "--device", device, *flags, env=pocl.environment())


@pytest.mark.parametrize("device", pocl.DEVICES)
def test_every_declared_op_conforms_and_nothing_is_printed(device):
    result = cli.backplane("check", device, "--json", env=pocl.environment())
    passed = {c["name"] for c in json.loads(result.stdout)["cases"] if c["result"] == "passed"}
    assert {"memory/copy-with-peer", "Conv/f32/dilations", "MatMul/f32/concurrent"} <= passed
    rows = cli.backplane_json("ops", device, env=pocl.environment())["ops"]
    assert {row["op"] for row in rows} <= {name.split("/")[0] for name in passed}
    assert result.stderr == ""


def test_onnxs_own_cases_pass():
    environment = pocl.environment(PYTHONPATH=str(cli.ROOT / "tests"))
    shell(sys.executable, "-m", "onnx_suite.runner", "--device", "opencl", env=environment)


@pytest.mark.parametrize("device", pocl.DEVICES)
@pytest.mark.parametrize("name", [*(f"tiny-{name}" for name in TINY), *REAL])
def test_a_model_matches_onnx_runtime_with_its_heavy_work_on_the_device(name, device):
    inputs = zoo.inputs(name, batch=2, length=9, past=3 if "llama" in name else 0)
    outputs, report = run(zoo.path(name), inputs, "--set", "guard=on", device=device)
    expected = peer.session(zoo.path(name)).run(None, inputs)
    assert peer.relative_error(outputs, expected) <= checks.tolerance(name)
    assert checks.devices_of(report, "MatMul", "Gemm", "Conv") == {device}


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        pytest.param("MatMul(a, b)", [(2, 1024, 1024), (2, 1024, 1024)], id="large batch"),
        pytest.param("Conv<pads=[1,1,1,1]>(a, b)", [(2, 16, 250, 251), (2, 16, 3, 3)], id="parts"),
    ],
)
def test_sizes_beyond_those_of_check_take_other_paths(node, shapes):
    ports = [f"float{list(shape)} {name}" for name, shape in zip("ab", shapes, strict=True)]
    model = model_text.parse(f"({', '.join(ports)}) => (y) {{ y = {node} }}")
    inputs = {"a": noise(*shapes[0]), "b": noise(*shapes[1], seed=1)}
    outputs, _ = run(model, inputs, "--strict", "--set", "guard=on")
    expected = peer.session(model.SerializeToString()).run(None, inputs)
    assert peer.relative_error(outputs, expected) < 1e-5


@pytest.mark.parametrize(
    ("node", "shape", "reason"),
    [
        ("Transpose(x)", (2,) * 9, "8 axes"),
        ("MaxPool<kernel_shape=[1,1,2,2]>(x)", (1, 2, 3, 3, 3, 3), "three spatial axes"),
        ("MaxPool<kernel_shape=[2], strides=[2000000000]>(x)", (1, 2, 3), "2^30"),
    ],
)
def test_what_is_beyond_the_kernels_is_rerouted_with_the_reason(node, shape, reason):
    model = model_text.parse(f"(float{list(shape)} x) => (y) {{ y = {node} }}")
    inputs = {"x": noise(*shape)}
    (y,), report = run(model, inputs)
    np.testing.assert_array_equal(y, cli.run(model, inputs, "--device", "reference")[0])
    assert report["nodes"][0]["how"] == "rerouted" and reason in report["nodes"][0]["reason"]


@pytest.mark.parametrize("name", long_sums.NAMES)
def test_a_long_sum_does_not_drift(name):
    long_sums.check(name, 1_000_001, lambda model, inputs: run(model, inputs)[0])


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range_fails_the_run(index):
    model = model_text.parse("(int64[1] i) => (y) { y = Gather(table, i) }", table=noise(4, 99))
    with pytest.raises(cli.CommandError, match=f"opencl:0.*index {index} is outside an axis of 4"):
        run(model, {"i": np.array([index])}, "--strict")
