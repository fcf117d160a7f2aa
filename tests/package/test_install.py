"""Each way of getting Backplane, tried outside the checkout. They use the committed tree."""

import ctypes.util
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from models import zoo
from package.outside import (
    DEPENDENCIES,
    PYTHON_APP,
    ROOT,
    call,
    check_app,
    need,
    new_venv,
    package,
    unpack,
)

pytestmark = pytest.mark.package

PROVIDER_APP = """
import sys, onnxruntime as ort
ort.register_execution_provider_library("backplane", sys.argv[1])
options = ort.SessionOptions()
devices = [device for device in ort.get_ep_devices() if device.ep_vendor == "Backplane"]
options.add_provider_for_devices(devices, {"device": "cpu", "strict": "on"})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
print(ort.InferenceSession(sys.argv[2], options, enable_fallback=False).get_providers())
"""


def check_provider(library, folder):
    printed = call(sys.executable, "-c", PROVIDER_APP, library, zoo.path("minilm"), cwd=folder)
    assert "BackplaneExecutionProvider" in printed


def build_app(folder, *flags):
    source = shutil.copytree(Path(__file__).parent / "app", folder / "app")
    call("cmake", "-S", source, "-B", "built", *flags, cwd=folder)
    call("cmake", "--build", "built", "--parallel", os.cpu_count(), cwd=folder)
    return folder / "built/app"


def install_app(folder):
    """Installs it, moves it, and removes what it was built from. Returns its plugins."""
    call("cmake", "--install", "built", "--prefix", "installed", cwd=folder)
    shutil.rmtree(folder / "built")
    moved = (folder / "installed").rename(folder / "moved")
    mapped = check_app(moved / "bin/app", folder=folder)
    assert str(moved / "lib/backplane/cpu.so") in mapped
    assert (moved / "share/backplane/NOTICE").exists()
    assert not (moved / "include").exists()
    return sorted(plugin.stem for plugin in moved.glob("lib/backplane/*.so"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("unpacked here"))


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


def test_an_installed_app_takes_its_plugins_with_it(prefix, tmp_path):
    build_app(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert install_app(tmp_path) == ["cpu", "reference"]


def test_both_packages_credit_what_they_bundle(prefix):
    notice = (ROOT / "NOTICE").read_bytes()
    assert (prefix / "NOTICE").read_bytes() == notice
    with zipfile.ZipFile(package(".whl")) as wheel:
        assert wheel.read("backplane/share/backplane/NOTICE") == notice


def test_pip_installs_and_removes_a_plugin(tmp_path):
    python = new_venv(tmp_path, package(".whl"))
    script = "import backplane; print(backplane.Runtime().devices())"
    call("venv/bin/backplane", "new", "acme", cwd=tmp_path)
    call("venv/bin/pip", "install", "./acme", cwd=tmp_path)
    assert "acme:0" in call(python, "-c", script, cwd=tmp_path)
    call("venv/bin/backplane", "check", "acme", cwd=tmp_path)
    call("venv/bin/pip", "uninstall", "--yes", "backplane-plugin-acme", cwd=tmp_path)
    assert "acme:0" not in call(python, "-c", script, cwd=tmp_path)


@pytest.mark.parametrize("version", ["oldest", "newest"])
def test_the_wheel_in_a_new_venv(tmp_path, version):
    python = new_venv(tmp_path, package(".whl"), need(f"python_{version}.conda") / "bin/python")
    check_app(python, "-c", PYTHON_APP, folder=tmp_path)
    with_onednn = {"model": "tiny-resnet-traced", "BACKPLANE_OPTIONS": "cpu.library=onednn"}
    assert "dnnl" in check_app(python, "-c", PYTHON_APP, folder=tmp_path, **with_onednn)
    assert "cpu:0" in call("venv/bin/backplane", "devices", cwd=tmp_path)
    script = "from backplane import ort_provider; print(ort_provider.get_library_path())"
    check_provider(call("venv/bin/python", "-c", script, cwd=tmp_path).strip(), tmp_path)


def test_pip_install_from_git(tmp_path):
    check_app(new_venv(tmp_path, f"git+{ROOT.as_uri()}"), "-c", PYTHON_APP, folder=tmp_path)


def test_a_cmake_project_that_takes_backplane_from_git(tmp_path):
    flags = [f"-DBACKPLANE_URL={ROOT.as_uri()}", "-DBACKPLANE_PLUGINS=reference;cpu"]
    check_app(build_app(tmp_path, *flags), folder=tmp_path)
    assert install_app(tmp_path) == ["cpu", "reference"]
