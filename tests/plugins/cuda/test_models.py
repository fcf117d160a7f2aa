"""Every declared op, and whole models, on the host build; and plans for a GPU that is not here."""

import pytest
from models import zoo
from support import cli

from plugins.cuda import host_build

pytestmark = host_build.needed

TINY = [name for name in zoo.tiny_names() if not name.endswith(("int8", "qdq"))]
SMALL = ["tiny-bert-sdpa-traced", "tiny-resnet-dynamo"]
REAL = [
    f"{model}{precision}"
    for model in ["minilm"]
    + [f"{name}-{form}" for name in ("bert", "vit", "resnet50") for form in ("traced", "dynamo")]
    for precision in ("", "-f16")
]


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_every_declared_op_and_dtype_conforms(device):
    counts = cli.backplane_json("check", host_build.PLUGIN, "--device", device)
    assert counts["failed"] == 0 and counts["passed"] > 1000


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
@pytest.mark.parametrize("name", TINY)
def test_a_small_model_runs_wholly_on_either_device(name, device):
    inputs = zoo.inputs(name, batch=2, length=9, past=0 if "bert" in name else 3)
    result = host_build.run(zoo.path(name), inputs, "--strict", "--set", "guard=on", device=device)
    expected = cli.run(zoo.path(name), inputs, "--device", "reference")
    for actual, wanted in zip(result.outputs, expected, strict=True):
        host_build.assert_close(actual, wanted, 1e-2 if name.endswith("f16") else 1e-4)
    assert {node["device"] for node in result.report["nodes"] if node["how"] == "native"} == {
        device
    }


@pytest.mark.parametrize(("precision", "tolerance"), [("f16", 1e-2), ("bf16", 6e-2)])
@pytest.mark.parametrize("name", SMALL)
def test_a_lower_precision_stays_close(name, precision, tolerance):
    inputs = zoo.inputs(name, batch=2, length=9)
    result = host_build.run(zoo.path(name), inputs, "--strict", "--precision", precision)
    expected = cli.run(zoo.path(name), inputs, "--device", "reference")
    host_build.assert_close(result.outputs[0], expected[0], tolerance)
    heavy = [node for node in result.report["nodes"] if node["op"] in ("MatMul", "Conv")]
    assert {node["dtype"] for node in heavy} == {precision}


def test_weights_that_do_not_fit_are_rerouted():
    name = "tiny-resnet-dynamo"
    inputs = zoo.inputs(name)
    result = host_build.run(zoo.path(name), inputs, env={"HOST_CUDA_MEMORY": "64"})
    expected = cli.run(zoo.path(name), inputs, "--device", "reference")
    host_build.assert_close(result.outputs[0], expected[0], 1e-4)
    assert any("do not fit in the 64 B" in node["reason"] for node in result.report["nodes"])


@pytest.mark.parametrize(
    "name", TINY + [pytest.param(name, marks=pytest.mark.models) for name in [*REAL, "distilgpt2"]]
)
def test_a_strict_plan_for_a_gpu_that_is_not_here_is_accepted(name):
    nodes = cli.plan(zoo.path(name), "--target", "cuda", "--strict")["nodes"]
    assert not [node for node in nodes if node["how"] in ("rerouted", "widened")]
    assert {node["ran_as"] for node in nodes if node["op"] == "Softmax"} <= {"Attention"}


@pytest.mark.models
@pytest.mark.parametrize("name", ["minilm", "resnet50-dynamo"])
def test_a_real_model_matches_the_cpu(name):
    inputs = zoo.inputs(name, length=40)
    result = host_build.run(zoo.path(name), inputs, "--strict")
    host_build.assert_close(result.outputs[0], cli.run(zoo.path(name), inputs)[0], 1e-4)
