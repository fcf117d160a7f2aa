"""CUDA graphs, in a process where another library may use the GPU. Each case has its own."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from support import cli

from plugins.cuda import host_build

pytestmark = host_build.needed

SCRIPT = """
import ctypes, sys, threading, backplane, numpy as np
plugin, stand_in, op, graphs, sign = sys.argv[1:]
driver, primary, stream = ctypes.CDLL(stand_in), ctypes.c_void_p(), ctypes.c_void_p()

def enter():
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(primary), 0) == 0
    assert driver.cuCtxPushCurrent_v2(primary) == 0

def synchronize():
    enter()
    while not done.is_set():
        statuses.add(driver.cuCtxSynchronize())

if sign == "context":
    enter()
elif sign.endswith(".so"):
    ctypes.CDLL(sign)
builder = backplane.Builder(21)
builder.add_input("v0", "f32", [2, 2])
builder.add_constant("w", np.eye(2, dtype="f") if op == "MatMul" else np.ones((2, 2), "f"))
for i in range(0, 40, 2):
    builder.add_node(op, [f"v{i}", "w"], [f"v{i + 1}"])
    builder.add_node("Neg", [f"v{i + 1}"], [f"v{i + 2}"])
builder.add_output("v40")
runtime = backplane.Runtime({"plugin": plugin, "strict": True, "cuda.graphs": graphs})
context = backplane.Context(runtime.compile(builder.finish(), "cuda"))
if sign.startswith("stream"):
    enter()
    assert driver.cuStreamCreate(ctypes.byref(stream), 0) == 0
    handle = {"stream": stream.value, "stream 0": 0, "stream 2": 2}[sign]
    context.use_stream(runtime.device("cuda:0"), handle)
done, statuses = threading.Event(), {0}
if sign != "none" and graphs == "auto":
    threading.Thread(target=synchronize, daemon=True).start()
for scale in range(5):
    x = scale * np.array([[1, 2], [3, 4]], "f")
    np.testing.assert_array_equal(context.run({"v0": x})[0].numpy(), x)
done.set()
assert statuses == {0}, statuses
"""


def calls(tmp_path, op, graphs, sign):
    env = os.environ | {"HOST_CUDA_LOG": str(tmp_path / "log")}
    env["PYTHONPATH"] = str(cli.BINARY.parents[1] / "python")
    arguments = [host_build.PLUGIN, host_build.STAND_IN, op, graphs, sign]
    subprocess.run([sys.executable, "-c", SCRIPT, *arguments], env=env, check=True)
    lines = (tmp_path / "log").read_text().splitlines()
    return Counter("graph" if line.startswith("graph") else line for line in lines)


def test_alone_on_a_gpu_library_calls_are_captured(tmp_path):
    counts = calls(tmp_path, "MatMul", "auto", "none")
    assert counts["capture"] == 1 and counts["graph"] >= 3


@pytest.mark.parametrize("sign", ["context", "stream", "libcudart.so"])
def test_another_librarys_waits_never_meet_a_capture(tmp_path, sign):
    if sign.endswith(".so"):
        sign = tmp_path / sign
        subprocess.run(["ld", "-shared", host_build.STAND_IN, "-o", sign], check=True)
    counts = calls(tmp_path, "MatMul", "auto", sign)
    assert counts["capture"] == counts["graph"] == 0


def test_our_own_kernels_make_a_graph_with_no_capture(tmp_path):
    counts = calls(tmp_path, "Div", "auto", "context")
    assert counts["capture"] == 0 and counts["graph"] >= 3


@pytest.mark.parametrize("stream", ["stream", "stream 0", "stream 2"])
def test_the_applications_stream_is_never_the_one_captured(tmp_path, stream):
    counts = calls(tmp_path, "MatMul", "on", stream)
    assert counts["capture"] == 1 and counts["graph"] >= 3
    assert counts["capture of a blocking stream"] == 0
