"""Living in an interpreter: its signals, its end, its collector and its threads."""

import gc
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import contextmanager
from pathlib import Path

import backplane as bp
import numpy as np
import pytest
from backplane import ort
from support import graphs

LOOP = graphs.parse("""g (int64 trips, float x) => (float y) {
  y = Loop(trips, "", x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
    d = Identity(c) w = Neg(v) }>
}""").SerializeToString()
ENDLESS = {"trips": np.array(2**62), "x": np.array(1, np.float32)}
ONCE = ENDLESS | {"trips": np.array(1)}
REROUTING = {"sim.devices": 1, "sim.fault": "refuse_shape:Neg"}


@contextmanager
def alarm(handler, every=0.0):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def python(code):
    folder = Path(bp.__file__).parents[1]
    prelude = "import os, signal, threading, time, numpy as np, backplane as bp\n"
    command = [sys.executable, "-c", prelude + code]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stderr


@pytest.mark.parametrize("kind", ["program", "context", "session"])
def test_ctrl_c_stops_a_run_and_the_next_one_works(kind):
    session = ort.InferenceSession(LOOP, providers=["cpu"])
    run = {
        "program": session.program.run,
        "context": bp.Context(session.program).run,
        "session": lambda inputs: session.run(None, inputs),
    }[kind]
    with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler):
        run(ENDLESS)
    assert np.asarray(run(ONCE)[0]) == -1


def test_a_handler_that_does_not_raise_runs_and_lets_the_run_go_on():
    program, cancel, results = bp.Runtime().compile(bp.Model.parse(LOOP)), bp.Cancel(), []

    def handler(*_):
        results.append(program.run(ONCE)[0].numpy())
        if len(results) == 3:
            cancel.set()

    with pytest.raises(bp.Error, match="cancelled"), alarm(handler, every=0.05):
        program.run(ENDLESS, cancel=cancel)
    assert results[:3] == [-1] * 3


@pytest.mark.parametrize(
    "call",
    [
        "runtime.op('MatMul', *[bp.from_dlpack(x).to(runtime.device('reference'))] * 2)",
        "y.wait()",
        "y.numpy()",
    ],
)
def test_ctrl_c_ends_the_wait_for_one_long_kernel(call):
    product = graphs.parse("g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")
    code = f"""
runtime, x = bp.Runtime({{"sim.devices": 1, "threads": 1}}), np.ones((2000, 2000), np.float32)
program = runtime.compile(bp.Model.parse({product.SerializeToString()!r}), "sim")
(y,) = program.run({{"x": x}}, keep_on_device=True, wait=False)
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    {call}
except KeyboardInterrupt:
    before = time.process_time() - time.thread_time()
    time.sleep(0.3)
    os._exit(0 if time.process_time() - time.thread_time() > before + 0.001 else 2)
os._exit(1)
"""
    assert python(code) == (0, "")


def test_daemon_threads_in_any_call_let_the_process_exit():
    code = f"""
runtime, x = bp.Runtime({{"threads": 2}}), np.ones((64, 64), np.float32)
model = bp.Model.parse({LOOP!r})
feed = lambda trips: {{"trips": np.array(trips), "x": np.array(1, np.float32)}}

def dawdle(*_):
    while True:
        time.sleep(0.001)

class Producer:
    def __dlpack__(self, **_):
        dawdle()

class Mortal(np.ndarray):
    __del__ = dawdle

def forever(work):
    while True:
        work()

for work in (
    lambda: runtime.op("MatMul", x, x).numpy(),
    lambda: runtime.op("Neg", x.T),
    lambda: runtime.compile(model).run(feed(2**62)),
    lambda: runtime.report(),
    lambda: runtime.op("Neg", Producer()),
    lambda: bp.from_dlpack(x.view(Mortal)),
    lambda: bp.Runtime({REROUTING!r}, dawdle).compile(model, "sim").run(feed(1)),
):
    threading.Thread(target=forever, args=[work], daemon=True).start()

class Lingerer:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

time.lingerer = Lingerer()
time.sleep(0.5)
"""
    assert python(code) == (0, "")


@pytest.mark.parametrize("kept", ["runtime", "device", "program", "context", "tensor"])
def test_an_object_that_logs_to_its_own_method_is_collected(kept):
    class Service:
        def __init__(self):
            runtime = bp.Runtime({"sim.devices": 1}, self.on_log)
            program = runtime.compile(bp.Model.parse(LOOP), "sim")
            self.kept = {
                "runtime": runtime,
                "device": runtime.device("sim"),
                "program": program,
                "context": bp.Context(program),
                "tensor": program.run(ONCE, keep_on_device=True)[0],
            }[kept]

        def on_log(self, level, message):
            pass

    service = weakref.ref(Service())
    gc.collect()
    assert service() is None


def test_the_collector_leaves_a_callback_that_a_context_still_needs():
    lines = []
    model = bp.Model.parse(LOOP)
    context = bp.Context(bp.Runtime(REROUTING, lambda *x: lines.append(x)).compile(model, "sim"))
    gc.collect()
    context.run(ONCE)
    assert any("rerouted" in text for _, text in lines)


def test_ctrl_c_inside_a_log_callback_is_not_lost():
    runtime = bp.Runtime(REROUTING, lambda *_: signal.raise_signal(signal.SIGINT))
    program = runtime.compile(bp.Model.parse(LOOP), "sim")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            program.run(ENDLESS)
    finally:
        signal.signal(signal.SIGINT, before)


def test_the_log_arrives_during_a_long_run_on_any_thread():
    cancel, statuses = bp.Cancel(), []
    program = bp.Runtime(REROUTING, lambda *_: cancel.set()).compile(bp.Model.parse(LOOP), "sim")

    def run():
        with pytest.raises(bp.Error) as caught:
            program.run(ENDLESS, cancel=cancel)
        statuses.append(caught.value.status)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(60)
    assert statuses == [bp.Status.CANCELLED]
