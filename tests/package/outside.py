"""Installing the packages outside the checkout, and running them there."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from models import zoo

ROOT = Path(__file__).parents[2]
DEPENDENCIES = Path(sys.prefix).parent
# The machine's own tools, without those that ./dev put in front of them.
PATH = os.pathsep.join(
    p for p in os.environ["PATH"].split(os.pathsep) if str(DEPENDENCIES) not in p
)
PYTHON_APP = """
import sys, numpy as np, backplane.ort as ort
session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
feed = {i.name: np.load(f"{sys.argv[2]}/{i.name}.npy") for i in session.get_inputs()}
np.save(f"{sys.argv[2]}/output.npy", session.run(None, feed)[0])
print(session.program.plan(), open("/proc/self/maps").read())
"""


def call(*command, cwd, **variables):
    environment = os.environ | {"PATH": PATH, "PYTHONPATH": ""} | variables
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_app(*command, folder, model="minilm", **variables):
    """Run an app on a real model. It must agree with ONNX Runtime, and map none of our files."""
    inputs = zoo.inputs(model, 2, 9)
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    path = zoo.path(model)
    printed = call(*command, path, folder, cwd=folder, **variables)
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    assert np.abs(np.load(folder / "output.npy") - expected).max() < 1e-4 * np.abs(expected).max()
    assert "cpu:0" in printed
    assert "rerouted" not in printed
    assert str(ROOT) not in printed
    assert str(DEPENDENCIES / "build-") not in printed
    return printed


def need(name):
    """The folder of a list in .deps."""
    script = 'source .deps/install.sh && source .deps/arm64.sh && need "$0"'
    return Path(call("bash", "-c", script, name, cwd=ROOT).strip())


def package(suffix, machine=None):
    machine = machine or platform.machine()
    found = list((ROOT / "dist").glob(f"*{machine}{suffix}"))
    if not found and machine != platform.machine():
        pytest.skip("needs ./dev package --arm64")
    (only,) = found
    return only


def unpack(folder, machine=None):
    archive = package(".tar.gz", machine)
    assert archive.stat().st_size < 50e6
    folder.mkdir(parents=True, exist_ok=True)
    call("tar", "xf", archive, "--strip-components=1", cwd=folder)
    return folder


def new_venv(folder, requirement, python=None):
    call(python or shutil.which("python3", path=PATH), "-m", "venv", "venv", cwd=folder)
    call("venv/bin/pip", "install", requirement, cwd=folder)
    return folder / "venv/bin/python"
