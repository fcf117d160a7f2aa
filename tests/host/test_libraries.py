"""What the built libraries export and need, and whether they can be moved."""

import json
import shutil
import subprocess
import sys

import pytest
from support import cli

BUILD = cli.BINARY.parents[1]
CORE = BUILD / "lib/libbackplane.so"
PLUGINS = sorted((BUILD / "lib/backplane").glob("*.so"))


def tool(*command):
    return subprocess.check_output(command, text=True).splitlines()


def symbols(library, kind):
    return tool("nm", "--dynamic", "--format=just-symbols", kind, library)


def needed(library):
    return [line.split("[")[1][:-1] for line in tool("readelf", "-d", library) if "NEEDED" in line]


def test_the_core_exports_only_its_c_api():
    exported = symbols(CORE, "--defined-only")
    assert "bp_runtime_create" in exported
    assert [name for name in exported if not name.startswith("bp_")] == []


def test_the_core_links_only_the_c_and_cxx_runtimes():
    allowed = ("libc.", "libm.", "libstdc++.", "libgcc_s.", "libdl.", "libpthread.", "ld-linux")
    assert [name for name in needed(CORE) if not name.startswith(allowed)] == []


def test_the_stripped_core_is_under_three_megabytes(tmp_path):
    tool("strip", "-o", tmp_path / "core.so", CORE)
    assert (tmp_path / "core.so").stat().st_size < 3_000_000


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda path: path.stem)
def test_a_plugin_exports_only_its_entry_point(plugin):
    assert symbols(plugin, "--defined-only") == ["bp_plugin_create"]


@pytest.mark.parametrize("library", [CORE, *PLUGINS], ids=lambda path: path.stem)
def test_nothing_can_bind_to_a_hosts_own_protobuf_openmp_or_spdlog(library):
    imported = symbols(library, "--undefined-only")
    assert [s for s in imported if s.startswith(("omp_", "GOMP_", "__kmpc"))] == []
    assert [s for s in imported if any(w in s for w in ("protobuf", "spdlog", "3fmt"))] == []


def test_a_moved_install_finds_its_own_plugins(tmp_path):
    shutil.copytree(BUILD / "lib", tmp_path / "lib", symlinks=True)
    (tmp_path / "bin").mkdir()
    moved = shutil.copy(cli.BINARY, tmp_path / "bin")
    plugins = json.loads("".join(tool(moved, "devices", "--json")))["plugins"]
    assert {plugin["path"] for plugin in plugins} == {
        str(tmp_path.resolve() / "lib/backplane" / path.name) for path in PLUGINS
    }
    states = {plugin["name"]: plugin["state"] for plugin in plugins}
    assert states["cpu"] == states["reference"] == "ready"


def test_a_host_may_load_the_library_by_a_relative_path_move_on_and_unload_it():
    script = """
import _ctypes, ctypes, os
library = ctypes.CDLL("./libbackplane.so")
os.chdir("/")
runtime, count = ctypes.c_void_p(), ctypes.c_size_t()
none = ctypes.c_size_t(0)
assert library.bp_runtime_create(None, none, None, None, ctypes.byref(runtime)) == 0
assert library.bp_device_list(runtime, b"reference", None, none, ctypes.byref(count)) == 0
_ctypes.dlclose(library._handle)
print(count.value)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=CORE.parent) == b"1\n"
