"""Each way of getting Backplane, tried outside the checkout. They use the committed tree."""

import ctypes.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from models import zoo

pytestmark = pytest.mark.package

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
PROVIDER_APP = """
import sys, onnxruntime as ort
ort.register_execution_provider_library("backplane", sys.argv[1])
options = ort.SessionOptions()
devices = [device for device in ort.get_ep_devices() if device.ep_vendor == "Backplane"]
options.add_provider_for_devices(devices, {"device": "cpu", "strict": "on"})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
print(ort.InferenceSession(sys.argv[2], options, enable_fallback=False).get_providers())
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


def check_provider(library, folder):
    printed = call(sys.executable, "-c", PROVIDER_APP, library, zoo.path("minilm"), cwd=folder)
    assert "BackplaneExecutionProvider" in printed


def build_app(folder, *flags):
    source = shutil.copytree(Path(__file__).parent / "app", folder / "app")
    call("cmake", "-S", source, "-B", "built", *flags, cwd=folder)
    call("cmake", "--build", "built", "--parallel", os.cpu_count(), cwd=folder)
    return folder / "built/app"


def new_venv(folder, requirement):
    python = shutil.which("python3", path=PATH)
    call(python, "-m", "venv", "venv", cwd=folder)
    call("venv/bin/pip", "install", requirement, cwd=folder)
    return folder / "venv/bin/python"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    (archive,) = (ROOT / "dist").glob("*.tar.gz")
    assert archive.stat().st_size < 50e6
    folder = tmp_path_factory.mktemp("unpacked here")
    call("tar", "xf", archive, "--strip-components=1", cwd=folder)
    return folder


def test_nothing_in_the_archive_points_back_at_this_machine(prefix):
    for file in filter(Path.is_file, prefix.rglob("*")):
        content = file.read_bytes()
        assert bytes(ROOT) not in content, file
        assert bytes(DEPENDENCIES) not in content, file


def test_the_unpacked_cli_runs_a_model(prefix):
    flags = ["--device", "cpu", "--strict", "--json", "--set", "isolate=cpu"]
    assert "median_ms" in call(
        prefix / "bin/backplane", "bench", zoo.path("minilm"), *flags, cwd=prefix
    )


def test_onnx_runtime_loads_the_unpacked_provider(prefix, tmp_path):
    check_provider(prefix / "lib/libbackplane_ort_provider.so", tmp_path)


def test_an_app_with_its_own_protobuf_openmp_and_allocator(prefix, tmp_path):
    jemalloc = ctypes.util.find_library("jemalloc")
    if not jemalloc or not Path("/usr/include/google/protobuf").exists():
        pytest.skip("needs the system's jemalloc and protobuf (libjemalloc2, libprotobuf-dev)")
    app = build_app(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCROWDED=ON")
    for model in ("minilm", "tiny-resnet-traced"):
        mapped = check_app(app, folder=tmp_path, model=model, LD_PRELOAD=jemalloc)
        assert all(name in mapped for name in ("libjemalloc", "libprotobuf", "libgomp"))


def test_an_app_built_with_pkg_config(prefix, tmp_path):
    source = Path(__file__).parent / "app/app.cpp"
    script = "eval \"c++ -std=c++17 '$0' -o app $(pkg-config --cflags --libs backplane)\""
    call("bash", "-c", script, source, cwd=tmp_path, PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    check_app(tmp_path / "app", folder=tmp_path, LD_LIBRARY_PATH=str(prefix / "lib"))


def test_the_wheel_in_a_new_venv(tmp_path):
    (wheel,) = (ROOT / "dist").glob("*.whl")
    check_app(new_venv(tmp_path, wheel), "-c", PYTHON_APP, folder=tmp_path)
    assert "cpu:0" in call("venv/bin/backplane", "devices", cwd=tmp_path)
    script = "from backplane import ort_provider; print(ort_provider.get_library_path())"
    check_provider(call("venv/bin/python", "-c", script, cwd=tmp_path).strip(), tmp_path)


def test_pip_install_from_git(tmp_path):
    check_app(new_venv(tmp_path, f"git+{ROOT.as_uri()}"), "-c", PYTHON_APP, folder=tmp_path)


def test_a_cmake_project_that_takes_backplane_from_git(tmp_path):
    flags = [f"-DBACKPLANE_URL={ROOT.as_uri()}", "-DBACKPLANE_PLUGINS=reference;cpu"]
    check_app(build_app(tmp_path, *flags), folder=tmp_path)
