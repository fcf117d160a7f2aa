"""Real models against ONNX Runtime. Run by ./dev test --models."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from support import cli, library

from models import checks, peer, zoo

pytestmark = pytest.mark.models

CORE = ["minilm", *(f"{m}-{e}" for m in ("resnet50", "bert", "vit") for e in ("traced", "dynamo"))]
OTHERS = [name for name in zoo.STATELESS if name not in CORE and not name.endswith("-f16")]
OTHERS = [name for name in OTHERS if name not in zoo.SEEDED_INT8] + ["minilm-f16"]
MIB = 1 << 20
#: Models that magnify rounding so much that some inputs miss the limit. docs/models.md has figures.
ILL_CONDITIONED = {"piper": pytest.mark.xfail(reason="up to 1.4e-4 off", raises=AssertionError)}


@pytest.mark.parametrize("name", CORE)
def test_one_program_serves_changing_shapes_with_its_heavy_work_on_cpu(name):
    batches = [zoo.inputs(name, batch, length) for batch, length in [(1, 16), (3, 41), (2, 7)]]
    plan = checks.assert_matches(name, batches)
    checks.assert_heavy_work_on_cpu(plan)
    if "resnet" not in name:
        checks.assert_raised(plan)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=ILL_CONDITIONED.get(name, ())) for name in OTHERS]
)
def test_other_families_and_forms_match(name):
    past = 5 if name in ("distilgpt2", "smollm2") else 0
    checks.assert_matches(name, [zoo.inputs(name, 1, 16), zoo.inputs(name, 2, 12, past)])


@pytest.mark.parametrize("name", zoo.SEEDED_INT8)
def test_quantized_models_with_seeded_weights_match(name):
    """Untrained layers spread a flipped rounding so far that even the peer's two exact modes differ
    by 8% in single outputs. So this compares all of them at once, as the benchmark does."""
    inputs = zoo.inputs(name, 2, 12)
    [ours] = library.run(zoo.path(name), list(inputs.values()), device="cpu", strict="on")
    [theirs] = peer.integer_session(zoo.path(name)).run(None, inputs)
    assert np.vdot(ours, theirs) >= 0.99 * np.linalg.norm(ours) * np.linalg.norm(theirs)


@pytest.mark.parametrize("name", CORE + OTHERS)
def test_reference_takes_at_most_a_tenth_of_the_time(name, tmp_path):
    flags = cli.input_flags(zoo.inputs(name, 1, 32), tmp_path)
    cli.backplane("run", zoo.path(name), *flags, "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event.get("cat") == "node"]
    slow = [span for span in spans if span["args"]["device"] == "reference:0"]
    ops = {span["args"]["op"] for span in slow}
    assert sum(span["dur"] for span in slow) <= 0.1 * sum(span["dur"] for span in spans), ops


@pytest.mark.parametrize("name", ["minilm", "resnet50-traced"])
def test_the_command_matches(name):
    inputs = zoo.inputs(name)
    outputs = cli.run(zoo.path(name), inputs, "--device", "cpu", "--strict")
    expected = peer.session(zoo.path(name)).run(None, inputs)
    assert peer.relative_error(outputs, expected) <= checks.TOLERANCE


@pytest.mark.parametrize("name", ["minilm", "resnet50-traced"])
def test_without_the_cpu_plugin_reference_answers_and_says_so(name, tmp_path):
    checks.assert_matches_without_cpu_plugin(name, tmp_path)


@pytest.mark.parametrize(
    ("name", "option", "value", "hows"),
    [
        ("minilm", "sim.ops", "MatMul", {"native", "rerouted"}),
        ("resnet50-traced", "sim.ops", "MatMul", {"decomposed", "rerouted"}),
        ("minilm", "sim.ops", "Conv", {"rerouted"}),
        ("resnet50-traced", "sim.ops", "Conv", {"native", "rerouted"}),
        ("minilm-f16", "sim.dtypes", "f32", {"widened"}),
        ("resnet50-traced-f16", "sim.dtypes", "f32", {"widened"}),
        ("minilm", "sim.memory", str(16 * MIB), {"native", "rerouted"}),
        ("resnet50-traced", "sim.memory", str(48 * MIB), {"native", "rerouted"}),
    ],
)
def test_a_limited_device_gives_the_right_answers(name, option, value, hows):
    options = {"sim.devices": "1", option: value}
    plan = checks.assert_matches(name, [zoo.inputs(name)], device="sim", **options)
    assert hows <= {node["how"] for node in plan["nodes"]}


def test_a_model_without_its_weights_is_planned_for_a_target_file_in_little_memory(tmp_path):
    model = shutil.copy(zoo.path("bert-dynamo-f16"), tmp_path)
    target = tmp_path / "target.json"
    target.write_text(cli.backplane("ops", "sim", "--json", "--set", "sim.devices=1").stdout)
    # A limit on data counts the command alone, where its peak size would count this process too.
    limited = ["sh", "-c", f'ulimit -d {100 * 1000} && exec "$@"', "sh", cli.BINARY]
    command = [*limited, "plan", model, "--target", target, "--json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert os.path.getsize(model) < 10 * MIB
    checks.assert_raised(plan)
    assert {node["dtype"] for node in plan["nodes"] if node["op"] == "MatMul"} == {"f16"}
