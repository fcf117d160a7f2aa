"""What a huge run leaves behind is given back."""

import threading

import backplane as bp
import numpy as np
import pytest
from support.graphs import parse

MIB = 1 << 20
# The arena holds n by 1024 floats at least.
WIDE = """g (float[n, 1] x, float[1, 1024] row, float[1] sum) => (next, y) {
    wide = Mul(x, row)  each = Softmax(wide)  most = ReduceMax <keepdims = 0> (each)
    next = Add(sum, most)  y = Neg(next)
}"""


@pytest.fixture
def runtime():
    return bp.Runtime({"sim.devices": 1, "threads": 1})


def compiled(runtime, device):
    return runtime.compile(bp.Model.parse(parse(WIDE).SerializeToString()), device)


def feed(n):
    """Each run adds 1/1024."""
    return {"x": np.ones((n, 1), np.float32), "row": np.ones((1, 1024), np.float32)}


def counter(program, n):
    context = bp.Context(program)
    context.carry("next", "sum")
    context.run(feed(n) | {"sum": np.float32([0])})
    return context


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_small_runs_give_back_the_arena_of_a_huge_one(runtime, device):
    program, place = compiled(runtime, device), runtime.device(device)
    free = place.memory().free
    for runner in program, bp.Context(program):
        runner.run(feed(2200) | {"sum": np.float32([0])})
        assert place.memory().in_use > 8 * MIB
        for _ in range(300):
            runner.run(feed(1) | {"sum": np.float32([0])})
        assert place.memory().in_use < MIB
    assert device == "cpu" or place.memory().free > free - MIB


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_trim_frees_a_context_s_arena_and_keeps_its_state(runtime, device):
    context = counter(compiled(runtime, device), 300)
    queued = context.run(feed(1), wait=False)[1]
    assert runtime.device(device).memory().in_use > MIB
    runtime.trim()
    assert runtime.device(device).memory().in_use < MIB // 16
    assert queued.numpy() == -2 / 1024

    stop = threading.Event()
    trimmer = threading.Thread(target=lambda: [runtime.trim() for _ in iter(stop.is_set, True)])
    trimmer.start()
    try:
        totals = [context.run(feed(2))[1].numpy()[0] for _ in range(50)]
    finally:
        stop.set()
        trimmer.join()
    assert totals == [-k / 1024 for k in range(3, 53)]


def test_single_ops_keep_no_arena():
    runtime = bp.Runtime({"sim.devices": 1, "sim.ops": "Neg", "threads": 1})
    x = bp.from_dlpack(np.ones(MIB // 4, np.float32)).to(runtime.device("sim"))
    for alpha in range(4):
        runtime.op("LeakyRelu", x, alpha=alpha / 4)
    assert runtime.device("cpu").memory().in_use < MIB
