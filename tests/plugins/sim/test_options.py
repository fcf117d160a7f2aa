"""What each sim.* option does, seen through the command line."""

import signal

import numpy as np
import onnx
import pytest
from support import cli

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 22]>
    small (float[n, 3] x, int64[m] rows) => (float[m, 3] y, int64[2, k] places) {
        positive = Relu(x)
        y = Gather(positive, rows)
        places = NonZero(y)
    }""")
INPUTS = {"x": np.float32([[1, -2, 3], [-4, 5, -6]]), "rows": np.int64([1, 0])}
EXPECTED = [[[0, 5, 0], [1, 0, 3]], [[0, 1, 1], [1, 0, 2]]]


def flags(**options):
    pairs = {"devices": 1} | options
    return [word for key, value in pairs.items() for word in ("--set", f"sim.{key}={value}")]


def run(inputs=INPUTS, **options):
    """The outputs as lists, and the plugin that each op ran on."""
    arguments = ["--device", "sim", "--set", "weigh=off", *flags(**options)]
    outputs, report = cli.run_with_report(MODEL, inputs, *arguments)
    on_sim = {node["op"] for node in report["nodes"] if node["device"] == "sim:0"}
    return [output.tolist() for output in outputs], on_sim


def failure(**arguments):
    with pytest.raises(cli.CommandError) as raised:
        run(**arguments)
    return raised.value


def sim_devices(*arguments):
    devices = cli.backplane_json("devices", *arguments)["devices"]
    return [device for device in devices if device["name"].startswith("sim")]


def test_there_is_no_device_until_one_is_asked_for():
    assert sim_devices() == []
    assert "sim.devices" in failure(devices=0).stderr


def test_devices_have_the_ids_dtypes_and_memory_asked_for():
    devices = sim_devices(*flags(devices=3, dtypes="f32,i64", memory=1 << 20))
    assert [device["id"] for device in devices] == ["sim-0", "sim-1", "sim-2"]
    assert set(devices[2]["dtypes"]) == {"f32", "i64"}
    assert devices[2]["memory_total"] == devices[2]["memory_free"] == 1 << 20


def test_by_default_it_declares_all_that_reference_does():
    tables = [cli.backplane_json("ops", name, *flags())["ops"] for name in ("sim", "reference")]
    assert tables[0] == tables[1]
    assert run() == (EXPECTED, {"Relu", "Gather", "NonZero"})


def test_auto_never_picks_it():
    assert not any("sim" in (node["device"] or "") for node in cli.plan(MODEL, *flags())["nodes"])


@pytest.mark.parametrize(
    ("options", "on_sim"),
    [
        ({"ops": "Gather,NonZero"}, {"Gather", "NonZero"}),
        ({"dtypes": "f32"}, {"Relu"}),
        ({"fault": "refuse:Gather"}, {"Relu", "NonZero"}),
        ({"fault": "refuse:Relu,refuse_shape:Gather"}, {"NonZero"}),
        ({"fault": "refuse:Relu,NonZero"}, {"Gather"}),
    ],
)
def test_what_it_lacks_or_refuses_runs_elsewhere(options, on_sim):
    assert run(**options) == (EXPECTED, on_sim)


def test_each_fault_does_its_harm():
    assert "sim fails Relu" in failure(fault="fail:Relu").stderr
    assert run(fault="wrong:Relu")[0][0] != EXPECTED[0]
    assert failure(fault="crash:Relu").returncode == -signal.SIGSEGV
    guarded = ["--device", "sim", "--set", "guard=on", *flags(fault="overrun:Relu")]
    with pytest.raises(cli.CommandError, match="wrote outside"):
        cli.run(MODEL, INPUTS, *guarded)


def test_an_error_in_queued_work_reaches_the_caller():
    error = failure(inputs=INPUTS | {"rows": np.int64([2])})
    assert "Gather: index 2 is out of range [-2, 1]" in error.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": "two"}, "sim.devices: 'two' is not a whole number"),
        ({"memory": "1G"}, "sim.memory: '1G' is not a whole number"),
        ({"ops": "Relu,Matmul"}, "sim.ops: 'Matmul' is not an op"),
        ({"dtypes": "float"}, "sim.dtypes: 'float' is not one of f32"),
        ({"fault": "Relu"}, "sim.fault: 'Relu' is not of the form KIND:OP"),
        ({"fault": "melt:Relu"}, "sim.fault: 'melt' is not one of refuse"),
    ],
)
def test_a_bad_option_is_named(options, message):
    assert message in failure(**options).stderr
