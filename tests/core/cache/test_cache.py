"""The cache of compiled work, and `backplane compile`. sim fails on a blob made for other work."""

import os
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import backplane
import numpy as np
import pytest
from support import cli, model_text
from support.build import shell, tool
from support.model_text import noise

SIM = {"sim.devices": "2", "sim.compile_ms": "1", "device": "sim"}
FLAGS = [word for key, value in SIM.items() for word in ("--set", f"{key}={value}")]
LAYER = "(float[N,3] x) => (y) { product = MatMul(x, w) y = LeakyRelu<alpha=0.5>(product) }"
NEG = "(float[N] x) => (y) { y = Neg(x) }"
W, X = noise(3, 40, seed=1), noise(2, 3)
Y = np.where(X @ W > 0, X @ W, X @ W / 2)


def run(cache, graph=LAYER, inputs=None, options=None, **weights):
    """A run in a new runtime. Returns its first output, and how often the device compiled."""
    log = []
    runtime = backplane.Runtime(SIM | (options or {}), lambda _, message: log.append(message))
    model = backplane.Model.parse(
        model_text.parse(graph, **(weights or {"w": W})).SerializeToString()
    )
    program = runtime.compile(model, options={"cache": str(cache)})
    y = np.from_dlpack(program.run(inputs or {"x": X})[0])
    return y, sum("compiled" in message for message in log)


def assert_runs(cache, compiles):
    y, count = run(cache)
    np.testing.assert_allclose(y, Y, atol=1e-5)
    assert count == compiles


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "new/cache"


@pytest.fixture
def entry(cache):
    assert_runs(cache, compiles=1)
    (path,) = cache.iterdir()
    return path


@pytest.fixture
def model(tmp_path):
    return model_text.save(tmp_path, LAYER, w=W)


def test_a_run_from_a_moved_cache_does_not_compile(model, cache, tmp_path):
    report = cli.backplane_json("compile", model, *FLAGS, "--cache", cache, "--shape", "x=2x3")
    assert (report["stored"], report["found"], report["free"]) == (1, 0, [])
    assert report["shapes"] == [[{"input": "x", "shape": [2, 3]}]]
    assert os.listdir(cache) == [report["entries"][0]["file"]]
    assert os.listdir(cache)[0].startswith("sim-") and "-MatMul+1-" in os.listdir(cache)[0]

    moved = [model.rename(tmp_path / "other.onnx"), "--cache", cache.rename(tmp_path / "moved")]
    flags = [*FLAGS, "--set", "log=info", *cli.input_flags({"x": X}, tmp_path)]
    result = cli.backplane("run", *moved, *flags, "--device", "sim:1", "--output-dir", tmp_path)
    assert "compiled" not in result.stderr
    np.testing.assert_allclose(cli.read_outputs(tmp_path)[0], Y, atol=1e-5)
    assert "compiled" not in cli.backplane("bench", *moved, *flags).stderr
    for command in ("run", "bench"):
        assert "compiled" in cli.backplane(command, moved[0], *flags).stderr
    assert "0 stored and 1 found" in cli.backplane("compile", *moved, *flags).stdout


def test_names_and_unrelated_options_are_not_in_the_key(cache, entry):
    renamed = "(float[B,3] in) => (out) { a = MatMul(in, k) out = LeakyRelu<alpha=0.5>(a) }"
    options = {"threads": "1", "sim.visible": "1", "precision": "exact"}
    assert run(cache, renamed, {"in": X}, options, k=W)[1] == 0


def test_work_that_differs_never_shares_an_entry(cache, entry):
    nudged = W.copy()
    nudged[-1, -1] = np.nextafter(nudged[-1, -1], np.float32(9))
    others = [
        {"w": nudged},
        {"inputs": {"x": noise(5, 3)}},
        {"graph": LAYER.replace("0.5", "0.25")},
        {"graph": LAYER.replace("LeakyRelu", "Elu")},
        {"graph": LAYER.replace("(y)", "(y, product)")},
        {"options": {"sim.memory": "1000000"}},
        {"options": {"precision": "tf32"}},
    ]
    for compiles in (1, 0):
        assert [run(cache, **other)[1] for other in others] == [compiles] * len(others)
    assert len(os.listdir(cache)) == 1 + len(others)


def test_weights_that_are_computed_are_in_the_key(cache):
    graph = "(float[N,3] x) => (y) { a = Sin(w) b = Mul(a, v) y = MatMul(x, b) }"
    cases = [(graph, W, W), (graph, W + 1, W), (graph, W, -W), (graph.replace("Sin", "Cos"), W, W)]
    for compiles in (1, 0):
        for text, w, v in cases:
            y, count = run(cache, text, w=w, v=v)
            function = np.sin if "Sin" in text else np.cos
            np.testing.assert_allclose(y, X @ (function(w) * v), atol=1e-5)
            assert count == compiles


def test_the_elements_of_shape_inputs_are_in_the_key(cache):
    graph = "(float[2,3] x, int64[1] from, int64[1] to) => (y) { y = Slice(x, from, to) }"
    for compiles in (1, 0):
        for row in (0, 1):
            y, count = run(
                cache, graph, {"x": X, "from": np.array([row]), "to": np.array([row + 1])}
            )
            np.testing.assert_array_equal(y, X[row : row + 1])
            assert count == compiles


def test_any_damage_is_a_miss_and_is_mended(cache, entry):
    whole = entry.read_bytes()
    run(cache, w=-W)
    (other,) = set(cache.iterdir()) - {entry}
    places = [*range(0, 100, 7), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :] for at in places]
    newer = whole.replace(b"backplane cache 1", b"backplane cache 2")
    for damaged in [
        b"",
        whole[:50],
        whole[:-1],
        whole + b"\0",
        other.read_bytes(),
        newer,
        *flipped,
    ]:
        entry.write_bytes(damaged)
        assert_runs(cache, compiles=1)
        assert entry.read_bytes() == whole


@pytest.mark.parametrize("kind", ["pipe", "link", "loop", "huge"])
def test_what_is_not_an_entry_is_replaced(cache, entry, tmp_path, kind):
    bystander = tmp_path / "bystander"
    bystander.write_text("mine")
    if kind == "huge":
        os.truncate(entry, 1 << 40)
    else:
        entry.unlink()
        if kind == "pipe":
            os.mkfifo(entry)
        else:
            entry.symlink_to(bystander if kind == "link" else entry)
    assert_runs(cache, compiles=1)
    assert_runs(cache, compiles=0)
    assert bystander.read_text() == "mine"


def test_a_store_that_fails_stops_only_compile(model, cache, entry):
    entry.unlink()
    entry.mkdir()
    assert_runs(cache, compiles=1)
    assert_runs(model / "not a folder", compiles=1)
    flags = [model, *FLAGS, "--shape", "x=2x3", "--cache"]
    error = cli.backplane("compile", *flags, cache, expect=1).stderr
    assert "could not store 1 blob" in error and f"{entry}': Is a directory" in error
    assert list(cache.iterdir()) == [entry]
    assert "cannot make the folder" in cli.backplane("compile", *flags, model, expect=1).stderr


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_cache_is_still_read(cache, entry):
    cache.chmod(0o555)
    assert_runs(cache, compiles=0)
    assert run(cache, w=-W)[1] == 1
    cache.chmod(0o755)
    assert list(cache.iterdir()) == [entry]


def test_no_room_leaves_nothing_behind(model, cache):
    result = subprocess.run(
        [cli.BINARY, "compile", model, *FLAGS, "--shape", "x=2x3", "--cache", cache],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "File too large" in result.stderr
    assert not list(cache.iterdir())


def test_writers_may_race(model, cache):
    flags = [*FLAGS, "--set", "sim.compile_ms=30", "--set", "dim.N=1,2,3,4", "--set", "log=warning"]

    def fill(_):
        return cli.backplane("compile", model, *flags, "--cache", cache).stderr

    with ThreadPoolExecutor(6) as pool:
        assert not any("cache" in log for log in pool.map(fill, range(6)))
    report = cli.backplane_json("compile", model, *flags, "--cache", cache)
    assert (report["stored"], report["found"], len(os.listdir(cache))) == (0, 4, 4)


def test_compile_covers_each_combination_and_names_what_is_free(tmp_path, cache):
    graph = "(float[batch,length] x, float[batch,?] z) => (y, r) { y = Neg(x) r = Relu(z) }"
    command = ["compile", model_text.save(tmp_path, graph), *FLAGS, "--cache", cache]
    command += ["--set", "dim.batch=1,8"]
    assert "Still free: 'length', axis 1 of 'z'." in cli.backplane(*command, expect=1).stderr

    report = cli.backplane_json(*command, "--set", "dim.length=4,5", "--shape", "z=8x2")
    shapes = [[port["shape"] for port in inputs] for inputs in report["shapes"]]
    assert sorted(shapes) == [[[b, n], [b, 2]] for b in (1, 8) for n in (4, 5)]
    assert report["stored"] == len(os.listdir(cache)) >= 4
    wrong = cli.backplane(*command, "--shape", "x=3x4", "--shape", "z=3x2", expect=1)
    assert "'batch' is 3" in wrong.stderr


def test_compile_says_when_there_is_nothing_to_keep(model, cache):
    flags = ["--device", "cpu", "--set", "dim.N=1"]
    assert "No device" in cli.backplane("compile", model, *flags, "--cache", cache).stdout
    assert "--cache" in cli.backplane("compile", model, *flags, expect=2).stderr


def bake(path, *flags):
    include = cli.ROOT / "sdk/include"
    source = Path(__file__).with_name("baker.c")
    shell(tool("CMAKE_C_COMPILER"), source, "-shared", "-fPIC", "-I", include, *flags, "-o", path)
    return path


def run_baker(plugin, cache, size=3):
    options = {"plugin": str(plugin), "device": "baker", "strict": "on", "dim.N": str(size)}
    y, compiles = run(cache, NEG, {"x": np.ones(size, np.float32)}, options)
    return y[0], compiles


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_rebuilt_plugin_misses_and_a_moved_one_does_not(tmp_path, cache, build_id):
    first = bake(tmp_path / "first.so", f"-Wl,--build-id={build_id}", "-DFACTOR=2")
    second = bake(tmp_path / "second.so", f"-Wl,--build-id={build_id}", "-DFACTOR=3")
    assert run_baker(first, cache) == (2, 1)
    assert run_baker(second, cache) == (3, 1)
    assert run_baker(shutil.copy(first, tmp_path / "copy.so"), cache) == (2, 0)
    assert run_baker(first, cache, size=4) == (2, 1)
    assert len(os.listdir(cache)) == 3 and os.listdir(cache.parent) == [cache.name]


def test_a_blob_of_the_device_serves_every_kernel(tmp_path, cache):
    plugin = bake(tmp_path / "baker.so", "-DSCOPE=BP_CACHE_DEVICE")
    assert [run_baker(plugin, cache, size)[1] for size in (3, 4)] == [1, 0]
    with pytest.raises(backplane.Error, match="7 is not a scope"):
        run_baker(bake(tmp_path / "wrong.so", "-DSCOPE=7"), cache)


def test_a_plugin_is_told_that_there_is_no_cache(tmp_path):
    flags = ["--plugin", bake(tmp_path / "baker.so"), "--device", "baker", "--set", "log=info"]
    model = model_text.save(tmp_path, NEG)
    assert "needs static shapes" in cli.backplane("plan", model, *flags, "--nodes").stdout
    assert "for no cache" in cli.backplane("bench", model, *flags, "--set", "dim.N=2").stderr
