"""Cancelling, deadlines, thread limits and seeds."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import backplane
import numpy as np
import pytest
from support import cli, graphs

PRODUCT = "g (float[m,k] a, float[k,n] b) => (float[m,n] y) { y = MatMul(a, b) }"
CACHED = """g (float[1,1,n,64] x, float[1,1,p,64] keys, float[1,1,p,64] values)
    => (float[1,1,n,64] y, float[1,1,t,64] more_keys, float[1,1,t,64] more_values)
    { y, more_keys, more_values = Attention(x, x, x, "", keys, values) }"""
NOISE = """g (float[32] x) => (float[32] a, float[32] b, float[32] own, float[32] y) {
    a = RandomNormalLike(x) b = RandomNormalLike(x) own = RandomUniformLike<seed = 3.0>(x)
    y = Add(a, x) }"""
SMALL = {"a": np.ones((2, 3), np.float32), "b": np.ones((3, 2), np.float32)}


def load(text):
    return backplane.Model.parse(graphs.parse(text, 23).SerializeToString())


def cancel_once_written(runner, inputs, outputs):
    """Cancels when the one kernel has begun to write its output, which it must then not finish."""
    cancel, ended = backplane.Cancel(), threading.Event()

    def watch():
        while np.isnan(outputs[0].flat[0]) and not ended.wait(0.001):
            pass
        cancel.set()

    with ThreadPoolExecutor(1) as watcher:
        watcher.submit(watch)
        try:
            with pytest.raises(backplane.Error, match=r"^the run was cancelled$") as caught:
                runner.run(inputs, outputs=outputs, cancel=cancel)
        finally:
            ended.set()
    assert caught.value.status == backplane.Status.CANCELLED
    assert np.isnan(outputs[0]).any()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("device", "depth"), [("cpu", 4096), ("reference", 256)])
def test_a_run_stops_inside_its_kernel(device, depth, threads):
    program = backplane.Runtime({"threads": threads}).compile(load(PRODUCT), device)
    inputs = {"a": np.ones((4096, depth), np.float32), "b": np.ones((depth, 2048), np.float32)}
    cancel_once_written(program, inputs, [np.full((4096, 2048), np.nan, np.float32)])
    assert program.run(SMALL)[0].numpy().tolist() == [[3, 3], [3, 3]]


def test_a_kernel_that_stops_while_it_appends_leaves_the_cache_as_it_was():
    program = backplane.Runtime({"threads": 2}).compile(load(CACHED), "cpu")
    first, second, none = (graphs.floats(1, 1, n, 64) for n in (5, 2, 0))
    results = []
    for interrupted in (False, True):
        context = backplane.Context(program)
        context.carry("more_keys", "keys")
        context.carry("more_values", "values")
        context.run({"x": first, "keys": none, "values": none})
        if interrupted:
            long = np.ones((1, 1, 30_000, 64), np.float32)
            cancel_once_written(context, {"x": long}, [np.full_like(long, np.nan)])
        results.append(context.run({"x": second})[0].numpy())
    np.testing.assert_array_equal(*results)


def test_a_deadline_ends_an_endless_run_and_spares_one_that_is_in_time():
    endless = """g (bool go, float x) => (float y) {
        y = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c) w = Neg(v) }> }"""
    runtime, deadline = backplane.Runtime(), time.monotonic() + 0.05
    inputs = {"go": np.array(True), "x": np.array(1, np.float32)}
    with pytest.raises(backplane.Error, match="past its deadline") as caught:
        runtime.compile(load(endless)).run(inputs, deadline=deadline)
    assert caught.value.status == backplane.Status.CANCELLED
    assert time.monotonic() >= deadline
    program = runtime.compile(load(PRODUCT))
    assert program.run(SMALL, deadline=float("inf"), priority="low")[0].numpy()[0, 0] == 3
    with pytest.raises(backplane.Error, match="past its deadline"):
        program.run(SMALL, deadline=0)


def test_runs_of_all_priorities_and_thread_limits_share_a_runtime():
    runtime = backplane.Runtime({"threads": 4})
    a, b = graphs.floats(200, 300), graphs.floats(300, 400)

    def work(job):
        program = runtime.compile(load(PRODUCT), "cpu", {"threads": job[1]})
        return [program.run({"a": a, "b": b}, priority=job[0])[0].numpy() for _ in range(5)]

    jobs = [(priority, limit) for priority in ("low", "normal", "high") for limit in (0, 2, 9)]
    with ThreadPoolExecutor(len(jobs)) as callers:
        for y in np.concatenate(list(callers.map(work, jobs))):
            np.testing.assert_allclose(y, a @ b, atol=1e-3)


def test_a_program_with_one_thread_starts_none():
    def threads():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    runtime, before = backplane.Runtime({"threads": 3}), threads()
    inputs = {"a": np.ones((300, 300), np.float32), "b": np.ones((300, 300), np.float32)}
    runtime.compile(load(PRODUCT), "cpu", {"threads": 1}).run(inputs)
    assert threads() <= before
    runtime.compile(load(PRODUCT), "cpu").run(inputs)
    assert len(threads() - before) == 2


def test_a_seed_makes_random_ops_repeatable():
    def draw(model=None, **options):
        program = backplane.Runtime().compile(model or load(NOISE), options=options)
        return [y.numpy().tolist() for y in program.run({"x": np.zeros(32, np.float32)})]

    a, b, own, _ = draw(seed=1)
    assert draw(seed=1)[:2] == [a, b]
    assert draw(load(NOISE).select(["b"]), seed=1) == [b]
    assert len({tuple(each) for each in (a, b, draw(seed=2)[0], draw()[0], draw()[0])}) == 5
    assert draw()[2] == own


def test_compare_gives_both_sides_the_same_draws(tmp_path):
    model = cli.model_file(graphs.parse(NOISE), tmp_path)
    for flags in ([], ["--device", "sim", "--set", "sim.devices=1", "--strict"]):
        assert "agree with reference" in cli.backplane("compare", model, *flags).stdout
