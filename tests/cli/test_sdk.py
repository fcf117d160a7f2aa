"""From nothing to a verified plugin, outside the checkout, as the plugin guide has it."""

import json
import os
import re
import shlex
import shutil
import textwrap

import numpy as np
import onnxruntime
import pytest
from models import zoo
from support import cli, model_text
from support.build import BUILD, build_project, install, shell, tool

TOY = BUILD / "samples/plugins/toy.so"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that has been moved."""
    folder = tmp_path_factory.mktemp("sdk")
    install(folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def zebra(prefix, tmp_path_factory):
    """A plugin that the installed `backplane new` made."""
    folder = tmp_path_factory.mktemp("author")
    shell(prefix / "bin/backplane", "new", "zebra", cwd=folder)
    build_project(folder / "zebra", folder / "zebra/build")
    return folder / "zebra/build/zebra.so"


def test_a_new_plugin_is_short_and_passes_check_under_ctest(zebra):
    assert len((zebra.parent.parent / "plugin.cpp").read_text().splitlines()) < 30
    output = shell(tool("CMAKE_CTEST_COMMAND"), "--test-dir", zebra.parent, "--verbose")
    assert "moved here/bin/backplane" in output.replace("\\ ", " ")
    assert re.search(r"zebra:0: [1-9]\d* passed, 0 failed", output)


@pytest.mark.parametrize(
    "name", ["tiny-resnet-traced", pytest.param("resnet50-traced", marks=pytest.mark.models)]
)
def test_a_resnet_runs_with_the_one_op_on_the_new_plugin(zebra, name):
    model, inputs = zoo.path(name), zoo.inputs(name, 1, 0)
    outputs, report = cli.run_with_report(model, inputs, "--plugin", zebra, "--device", "zebra")

    expected = onnxruntime.InferenceSession(model).run(None, inputs)[0]
    np.testing.assert_allclose(outputs[0], expected, atol=1e-4 * np.abs(expected).max())
    assert {node["op"] for node in report["nodes"] if node["device"] == "zebra:0"} == {"Relu"}
    placed = {
        (node["op"], node["how"]) for node in report["nodes"] if node["op"] in ("Relu", "Conv")
    }
    assert placed == {("Relu", "native"), ("Conv", "rerouted")}


def checked_start(prefix, folder, kind):
    """Makes, builds and checks a plugin of that kind. Returns the flags that use it."""
    shell(prefix / "bin/backplane", "new", "zebra", "--kind", kind, cwd=folder)
    assert not any("acme" in path.read_text() for path in (folder / "zebra").iterdir())
    build_project(folder / "zebra", folder / "zebra/build")
    output = shell(tool("CMAKE_CTEST_COMMAND"), "--test-dir", folder / "zebra/build", "--verbose")
    assert re.search(r"zebra:0: [1-9]\d+ passed, 0 failed", output)
    return ["--plugin", folder / "zebra/build/zebra.so", "--device", "zebra"]


def test_a_new_device_passes_check_and_has_its_own_memory(prefix, tmp_path):
    flags = checked_start(prefix, tmp_path, "device")
    model = model_text.save(tmp_path, "(float[9] x) => (y) { y = Relu(x) }")
    assert "2 transfers" in cli.backplane("bench", model, *flags, "--strict").stdout


def test_a_new_compiler_passes_check_and_caches_its_groups(prefix, tmp_path):
    flags = [*checked_start(prefix, tmp_path, "compiler"), "--cache", tmp_path / "cache"]
    graph = """(float[N,5] x) => (y) {
        a = Mul(x, w) b = Relu(a) elsewhere = Sin(b) c = Add(elsewhere, a) y = Mul(c, b)
    }"""
    x, w = model_text.noise(3, 5), model_text.noise(5, seed=1)
    model = model_text.save(tmp_path, graph, w=w)
    assert cli.backplane_json("compile", model, *flags, "--shape", "x=3x5")["stored"] == 2
    flags += ["--set", "log=info", *cli.input_flags({"x": x}, tmp_path), "--output-dir", tmp_path]
    assert "compiled" not in cli.backplane("run", model, *flags).stderr
    b = np.maximum(x * w, 0)
    np.testing.assert_allclose(cli.read_outputs(tmp_path)[0], (np.sin(b) + x * w) * b, atol=1e-5)


def test_the_build_tree_is_an_sdk_too(tmp_path):
    relative = os.path.relpath(cli.BINARY, tmp_path)
    last_step = shell(relative, "new", "acme", cwd=tmp_path).splitlines()[-1]
    build_project(tmp_path / "acme", tmp_path / "acme/build")
    printed = shell(*shlex.split(last_step), cwd=tmp_path / "acme")
    assert re.search(r"acme:0: [1-9]\d+ passed, 0 failed", printed)


@pytest.mark.parametrize("name", ["Acme", "9lives", "a-b", "../up", "", "cpu", "test", "x" * 33])
def test_new_refuses_a_name_that_would_not_build_or_load(tmp_path, name):
    assert f"'{name}'" in cli.backplane("new", name, cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_new_never_overwrites(tmp_path):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/plugin.cpp").write_text("mine")
    assert "already exists" in cli.backplane("new", "acme", cwd=tmp_path, expect=1).stderr
    assert (tmp_path / "acme/plugin.cpp").read_text() == "mine"


def test_a_c_plugin_needs_one_header_and_coexists_with_another(prefix, zebra, tmp_path):
    (tmp_path / "backplane").mkdir()
    shutil.copy(prefix / "include/backplane/plugin.h", tmp_path / "backplane")
    minimal = tmp_path / "minimal.so"
    flags = ["-std=c99", "-pedantic-errors", "-shared", "-fPIC", "-I", tmp_path, "-o", minimal]
    shell(tool("CMAKE_C_COMPILER"), cli.ROOT / "samples/plugins/minimal.c", *flags)

    model = model_text.parse("(float[9] x) => (y) { negative = Neg(x) y = Relu(negative) }")
    x = model_text.noise(9)
    both = ["--plugin", minimal, "--plugin", zebra, "--device", "minimal,zebra"]
    outputs, report = cli.run_with_report(model, {"x": x}, *both)
    np.testing.assert_array_equal(outputs[0], np.maximum(-x, 0))
    assert [node["device"] for node in report["nodes"]] == ["minimal:0", "zebra:0"]


def test_a_moved_install_finds_its_own_plugins(prefix):
    plugins = json.loads(shell(prefix / "bin/backplane", "devices", "--json"))["plugins"]
    assert {"cpu", "reference"} <= {plugin["name"] for plugin in plugins}
    assert all(plugin["path"].startswith(str(prefix)) for plugin in plugins)


def test_an_application_links_through_the_cmake_package(prefix, tmp_path):
    (tmp_path / "app.c").write_text(
        """#include <backplane/backplane.h>
        #include <stdio.h>
        int main(void) { puts(bp_version()); }"""
    )
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.20)
        project(app C)
        find_package(Backplane 1 REQUIRED)
        add_executable(app app.c)
        target_link_libraries(app Backplane::backplane)"""
    )
    build_project(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"backplane {shell(tmp_path / 'build/app')}" == cli.backplane("--version").stdout


def test_the_package_files_hold_no_path_of_the_build(prefix):
    files = [*prefix.glob("lib/cmake/Backplane/*"), prefix / "lib/pkgconfig/backplane.pc"]
    assert len(files) > 2
    for path in files:
        assert str(cli.ROOT) not in path.read_text()
        assert str(prefix.parent) not in path.read_text()


def test_the_toy_plugin_fuses_and_runs_its_custom_op():
    graph = """(float[N,5] x) => (y) {
        product = MatMul(x, w)
        active = Relu(product)
        y = com.example.RowSum(active)
    }"""
    x, w = model_text.noise(3, 5), model_text.noise(5, 7, seed=1)
    flags = ["--plugin", TOY, "--device", "toy", "--strict"]
    outputs, report = cli.run_with_report(model_text.parse(graph, w=w), {"x": x}, *flags)
    np.testing.assert_allclose(outputs[0], np.maximum(x @ w, 0).sum(1), rtol=1e-5)
    assert any(node["fused_into"] for node in report["nodes"])
    assert "Declared but untested: com.example::RowSum" in cli.backplane("check", TOY).stdout


def test_the_installed_kit_builds_a_plugin_that_fuses_conv_and_relu(prefix, tmp_path):
    plugin = tmp_path / "convnet.so"
    headers = [f"-include{path}" for path in prefix.glob("include/backplane/kit/*")]
    assert len(headers) == len(list(cli.ROOT.glob("sdk/include/backplane/kit/*")))
    flags = ["-std=c++17", "-pedantic-errors", "-shared", "-fPIC", "-I", prefix / "include"]
    source = cli.ROOT / "samples/plugins/convnet.cpp"
    shell(tool("CMAKE_CXX_COMPILER"), source, *flags, *headers, "-o", plugin)

    graph = """(float[N,4,6,7] x) => (y) {
        convolved = Conv<auto_pad="SAME_LOWER", strides=[2,1], group=2>(x, w)
        y = Relu(convolved)
    }"""
    model = model_text.parse(graph, w=model_text.noise(6, 2, 3, 2, seed=1))
    inputs = {"x": model_text.noise(2, 4, 6, 7)}
    outputs, report = cli.run_with_report(model, inputs, "--plugin", plugin, "--device", "convnet")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]
    np.testing.assert_allclose(outputs[0], expected, atol=1e-5)
    ours = [node for node in report["nodes"] if node["device"] == "convnet:0"]
    assert len(ours) == 2 and any(node["fused_into"] for node in ours)


def test_the_guide_quotes_code_that_is_compiled():
    guide = (cli.ROOT / "docs/plugin-guide.md").read_text()
    quotes = re.findall(r"<!-- from (\S+) -->\n```\w+\n(.*?)```", guide, re.S)
    assert len(quotes) == len(re.findall(r"```(?:c|cpp|cmake)\n", guide)) > 0
    for path, quote in quotes:
        source = (cli.ROOT / path).read_text()
        assert any(textwrap.indent(quote, " " * n) in source for n in (0, 2)), f"{path}:\n{quote}"
