"""Which OpenCL devices a process sees, when the driver starts, and what the reasons say."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli, model_text
from support.build import build_project, install, shell, tool

from plugins.opencl import pocl

RELU = model_text.parse("(float[3] x) => (y) { y = Relu(x) }")
AUTO = ["--set", "opencl.auto=on"]


def listing(*flags, **changes):
    """The plugin's state, and its devices."""
    report = cli.backplane_json("devices", *flags, env=pocl.environment(**changes))
    (state,) = [plugin for plugin in report["plugins"] if plugin["name"] == "opencl"]
    return state, [device for device in report["devices"] if device["name"].startswith("opencl")]


def ids(*flags, **changes):
    return [device["id"] for device in listing(*flags, **changes)[1]]


def chosen(*flags, **changes):
    return cli.plan(RELU, *flags, env=pocl.environment(**changes))["nodes"][0]["device"]


def test_two_identical_devices_have_distinct_ids_that_every_process_agrees_on():
    first, second = ids()
    assert first != second
    assert ids(POCL_DEVICES="cpu") == [first]
    assert ids("--set", f"opencl.visible={second},{first}") == [second, first]
    assert ids(LOCAL_RANK="1", LOCAL_WORLD_SIZE="2") == [second]


@pytest.mark.parametrize("library", ["libOpenCL.so.1", "libclblast.so.1"])
def test_a_library_that_does_not_load_is_named(library, tmp_path):
    (tmp_path / library).write_text("not a library")
    state, devices = listing(LD_LIBRARY_PATH=f"{tmp_path}:{pocl.environment()['LD_LIBRARY_PATH']}")
    assert (state["state"], devices) == ("missing library", [])
    assert str(tmp_path / library) in state["reason"]


def test_no_platform_and_no_device_are_distinct_states(tmp_path):
    state, _ = listing(OCL_ICD_VENDORS=str(tmp_path))
    assert state["state"] == "no driver" and "no OpenCL platform" in state["reason"]
    state, _ = listing(POCL_DEVICES="none")
    assert state["state"] == "no devices" and "Portable Computing Language" in state["reason"]


@pytest.mark.parametrize(
    ("flags", "started"),
    [([], False), (["--device", "cpu"], False), (AUTO, True), (["--device", "opencl"], True)],
)
def test_the_driver_starts_only_when_opencl_is_asked_for(flags, started, tmp_path):
    model = cli.model_file(RELU, tmp_path)
    loaded = cli.backplane("plan", model, *flags, env=pocl.environment(LD_DEBUG="files")).stderr
    found = set(re.findall(r"file=\S*(libOpenCL|libpocl|libclblast)\.", loaded))
    assert found == ({"libOpenCL", "libpocl", "libclblast"} if started else set())


def test_auto_takes_a_gpu_if_allowed_and_never_the_cpu_behind_opencl():
    assert chosen(*AUTO) == "cpu:0"
    assert chosen(**pocl.DISGUISED) == "cpu:0"
    assert chosen(*AUTO, **pocl.DISGUISED) == "opencl:0"
    assert "on or off" in cli.backplane("devices", "--set", "opencl.auto=2", expect=1).stderr


def test_a_gpu_comes_first_and_is_known_by_its_uuid():
    assert ids(**pocl.DISGUISED)[0] == "pocl-ab0102000000000000000000000000f0-0"


def test_a_device_that_is_too_old_says_so():
    assert "OpenCL 1.1" in listing(**pocl.DISGUISED)[1][2]["note"]


def test_weights_that_do_not_fit_are_rerouted():
    table = model_text.noise(3 << 20)
    model = model_text.parse("(int64[2] i) => (y) { row = Gather(t, i) y = Relu(row) }", t=table)
    indices = np.array([5, -1])
    flags = ["--device", "opencl", "--set", "weigh=off"]
    environment = pocl.environment(**pocl.DISGUISED)
    (y,), report = cli.run_with_report(model, {"i": indices}, *flags, env=environment)
    np.testing.assert_array_equal(y, np.maximum(table[indices], 0))
    assert [node["device"] for node in report["nodes"]] == ["cpu:0", "opencl:0"]


def test_work_groups_are_no_larger_than_the_kernels_allow(tmp_path):
    x = model_text.noise(3 * 100).reshape(3, 100)
    model = model_text.parse("(float[3, 100] x) => (y) { e = Relu(x) y = Softmax(e) }")
    flags = ["--device", "opencl", "--strict", "--cache", tmp_path]
    powers = np.exp(np.maximum(x, 0))
    for _ in range(2):
        (y,) = cli.run(model, {"x": x}, *flags, env=pocl.environment(**pocl.DISGUISED))
        np.testing.assert_allclose(y, powers / powers.sum(-1, keepdims=True), rtol=1e-5)


def test_a_plan_needs_no_driver(tmp_path):
    assert chosen("--target", "opencl", OCL_ICD_VENDORS=str(tmp_path)) == "opencl:0"


@pytest.mark.parametrize("scenario", ["relay", "share", "fork"])
def test_an_application(scenario):
    environment = pocl.environment(PYTHONPATH=os.pathsep.join(sys.path))
    shell(sys.executable, Path(__file__).with_name("application.py"), scenario, env=environment)


def test_the_plugin_builds_alone_against_an_installed_sdk(tmp_path):
    install(tmp_path / "sdk")
    shell("cp", "-r", cli.ROOT / "plugins/opencl", tmp_path / "source")
    (tmp_path / "sdk/lib/backplane/opencl.so").unlink()
    search = (
        f"-DCMAKE_PREFIX_PATH={tmp_path / 'sdk'};{Path(tool('BACKPLANE_OPENCL_INCLUDE')).parent}"
    )
    build_project(tmp_path / "source", tmp_path / "build", search, "-DCMAKE_UNITY_BUILD=ON")
    command = [tmp_path / "sdk/bin/backplane", "check", tmp_path / "build/opencl.so"]
    printed = shell(*command, "--filter", "Softmax", env=pocl.environment())
    assert re.search(r"opencl:0: [1-9]\d* passed, 0 failed", printed)


def test_the_kernels_come_from_a_cache_that_another_device_filled(tmp_path):
    cache, env = tmp_path / "cache", pocl.environment()
    command = ["compile", cli.model_file(RELU, tmp_path), "--cache", cache, "--device"]
    first = cli.backplane_json(*command, "opencl:0", env=env)
    assert first["stored"] == 1 and first["entries"][0]["file"].startswith("opencl-kernels-")
    second = cli.backplane_json(*command, "opencl:1", env=env)
    assert (second["stored"], second["found"]) == (0, 1)
    x = np.float32([-1, 0, 2])
    (y,) = cli.run(RELU, {"x": x}, "--device", "opencl:1", "--strict", "--cache", cache, env=env)
    np.testing.assert_array_equal(y, [0, 0, 2])
