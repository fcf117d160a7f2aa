"""How the real plugin finds NVIDIA's libraries, in installations that lead to the stand-in."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from plugins.cuda.host_build import F32, STAND_IN, model_of, randoms
from support import cli

from plugins.cuda import host_build

pytestmark = host_build.needed

INPUTS = randoms(F32, x=(1, 2, 3, 3))
MODEL = model_of("y = Conv(x, x); z = MatMul(x, x)", INPUTS, outputs="y z")
PARTS = ["graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"]
PACKAGES = "lib/python3.12/site-packages"
ON_THE_LIBRARIES = {"convolution plain", "matmul 1"}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """NVIDIA's wheels, in a folder of packages. Each library has its real name and no code."""
    root = tmp_path_factory.mktemp("wheels")
    version = ctypes.c_int()
    ctypes.CDLL(str(STAND_IN)).cuDriverGetVersion(ctypes.byref(version))
    major = version.value // 1000
    names = [f"cudnn/lib/libcudnn{part}.so.9" for part in ["", *(f"_{part}" for part in PARTS)]]
    names += [f"cu{major}/lib/lib{name}.so.{major}" for name in ("cublasLt", "nvrtc")]
    for name in [*names, f"cu{major}/lib/libnvrtc-builtins.so.{major}.0"]:
        path = root / "nvidia" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-shared", "-soname", path.name, "-rpath", STAND_IN.parent]
        subprocess.run(["ld", *flags, STAND_IN, "-o", path], check=True)
    return root


@pytest.fixture
def machine(tmp_path, wheels):
    """The wheels in an environment, and another copy of them all where the loader looks."""
    shutil.copytree(wheels, tmp_path / "env" / PACKAGES)
    (tmp_path / "system").mkdir()
    for library in wheels.glob("nvidia/*/lib/*"):
        shutil.copy(library, tmp_path / "system")
    (tmp_path / "system/libcuda.so.1").symlink_to(STAND_IN)
    return tmp_path


def run(machine, *command, **variables):
    """The folders that libraries came from, the stand-in's calls, and the standard output."""
    env = {"PATH": os.environ["PATH"], "LD_DEBUG": "libs"}
    env |= {"LD_LIBRARY_PATH": machine / "system", "HOST_CUDA_LOG": machine / "log", **variables}
    result = subprocess.run(command, env=env, capture_output=True, text=True, cwd=machine)
    assert result.returncode == 0, re.sub(r"(?m)^ +\d+:.*\n", "", result.stderr)
    loaded = rf"calling init: {re.escape(str(machine))}/(\w+)/.*lib(?:cudnn|cublas|nvrtc)"
    calls = (machine / "log").read_text().splitlines()
    return set(re.findall(loaded, result.stderr)), set(calls), result.stdout


def run_command(machine, *flags, **variables):
    files = [cli.model_file(MODEL, machine), *cli.input_flags(INPUTS, machine)]
    flags = ["--device", "cuda", "--set", "weigh=off", "--report", "report.json", *flags]
    folders, calls, _ = run(machine, cli.BINARY, "run", *files, *flags, **variables)
    return folders, calls, json.loads((machine / "report.json").read_text())["nodes"][0]["reason"]


def run_python(machine, *preloaded):
    script = f"""
import ctypes, sys, backplane, numpy
libraries = [ctypes.CDLL(name) for name in sys.argv[1:]]
program = backplane.Runtime({{"weigh": "off"}}).compile("{cli.model_file(MODEL, machine)}", "cuda")
program.run({{"x": numpy.ones((1, 2, 3, 3), "f")}})
print(program.plan().nodes[0].reason)"""
    path = host_build.BUILD / "python"
    return run(machine, sys.executable, "-c", script, *preloaded, PYTHONPATH=path)


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("VIRTUAL_ENV", "env"), ("CONDA_PREFIX", "env"), ("PYTHONPATH", f"env/{PACKAGES}")],
)
def test_an_active_environments_wheels_come_before_the_system(machine, variable, folder):
    folders, calls, _ = run_command(machine, **{variable: machine / folder})
    assert folders == {"env"} and calls >= ON_THE_LIBRARIES


def test_a_relative_folder_in_the_environment_is_not_searched(machine):
    assert run_command(machine, VIRTUAL_ENV="env")[0] == {"system"}


def test_the_option_comes_before_the_wheels(machine):
    option = f"cuda.libraries={machine}/system"
    assert run_command(machine, "--set", option, VIRTUAL_ENV=machine / "env")[0] == {"system"}


def test_an_installed_wheel_finds_those_beside_it(machine):
    plugin = machine / "env" / PACKAGES / "backplane/lib/backplane/cuda.so"
    plugin.parent.mkdir(parents=True)
    shutil.copy(host_build.REAL, plugin)
    folders, calls, _ = run_command(machine, "--plugin", plugin)
    assert folders == {"env"} and calls >= ON_THE_LIBRARIES


def test_a_cudnn_that_is_loaded_gets_its_own_parts(machine):
    shutil.copytree(machine / "env" / PACKAGES / "nvidia/cudnn/lib", machine / "vendored")
    folders, calls, _ = run_python(machine, machine / "vendored/libcudnn.so.9")
    assert folders == {"vendored", "system"} and calls >= ON_THE_LIBRARIES


def test_a_process_that_has_mixed_two_cudnns_is_told_so(machine):
    shim = machine / "env" / PACKAGES / "nvidia/cudnn/lib/libcudnn.so.9"
    _, calls, reason = run_python(machine, shim, "libcudnn_ops.so.9")
    assert "different installations" in reason and "convolution plain" not in calls


def test_a_missing_part_is_not_taken_from_another_installation(machine):
    (machine / "env" / PACKAGES / "nvidia/cudnn/lib/libcudnn_cnn.so.9").unlink()
    folders, _, reason = run_command(machine, VIRTUAL_ENV=machine / "env")
    assert folders == {"env"} and "cannot load libcudnn_cnn.so.9" in reason


def test_a_convolution_that_cudnn_cannot_compile_runs_on_our_kernel(machine):
    next(machine.glob("system/libnvrtc-builtins*")).unlink()
    assert "launch bp_convolve" in run_command(machine)[1]
