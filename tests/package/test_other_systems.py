"""The packages where they were not built: with glibc 2.28, and on Arm64 under qemu."""

import platform
import shutil
import sys

import pytest
from models import zoo
from package.outside import PYTHON_APP, call, check_app, need, package, unpack

pytestmark = [
    pytest.mark.package,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the old systems are made on x86-64"),
]
ENTER = 'mount --rbind /proc proc && mount --rbind /dev dev && exec /usr/sbin/chroot . "$@"'


def qemu_aarch64():
    return need("qemu.conda") / "bin/qemu-execve-aarch64"


def glibc_2_28(machine):
    return need(f"toolchain_{machine}.conda") / f"{machine}-conda-linux-gnu"


def test_the_archive_runs_on_a_system_with_only_glibc_2_28_and_its_cpp_runtime(tmp_path):
    for folder in ("lib64", "proc", "dev"):
        (tmp_path / folder).mkdir()
    for library in [
        *(glibc_2_28("x86_64") / "sysroot/lib64").glob("*.so.*"),
        *(need("runtime_oldest.conda") / "lib").glob("lib[sg][tc][dc]*.so.?"),
    ]:
        shutil.copy(library, tmp_path / "lib64")
    unpack(tmp_path / "opt")
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", ENTER, "sh"]
    assert "version 2.28" in call(*inside, "/lib64/libc.so.6", cwd=tmp_path)
    for model, setting in [
        ("minilm", "cpu.library=own"),
        ("tiny-resnet-traced", "cpu.library=onednn"),
        ("tiny-resnet-traced", "isolate=cpu"),
    ]:
        shutil.copy(zoo.path(model), tmp_path / "model.onnx")
        flags = ["model.onnx", "--device", "cpu", "--strict", "--set", setting]
        call(*inside, "/opt/bin/backplane", "compare", *flags, cwd=tmp_path)


def test_the_arm64_archive_runs_with_glibc_2_28(tmp_path):
    unpack(tmp_path, "aarch64")
    system = glibc_2_28("aarch64")
    (unwinder,) = system.parent.glob(f"lib/gcc/{system.name}/*/libgcc_s.so.1")
    qemu = [qemu_aarch64(), "-L", system / "sysroot", "-E", f"LD_LIBRARY_PATH={unwinder.parent}"]
    model = zoo.path("tiny-resnet-traced")
    call(*qemu, "bin/backplane", "compare", model, "--device", "cpu", "--strict", cwd=tmp_path)


def test_the_arm64_wheel_runs_a_real_model(tmp_path):
    wheel = package(".whl", "aarch64")
    flags = ["--no-deps", "--platform=manylinux_2_28_aarch64", "--target=site"]
    call(sys.executable, "-m", "pip", "install", *flags, wheel, cwd=tmp_path)
    python = [qemu_aarch64(), "-L", "/usr/aarch64-linux-gnu", need("emulated.arm64") / "bin/python"]
    check_app(*python, "-c", PYTHON_APP, folder=tmp_path, PYTHONPATH=str(tmp_path / "site"))
