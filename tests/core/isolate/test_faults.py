"""An isolated plugin that crashes, exits, hangs or lies."""

import gc
import json
import os
import random
import re
import select
import subprocess
import sys
import threading
import time
from collections import Counter

import backplane as bp
import numpy as np
import pytest
from models import zoo
from support import cli, decoder, isolation, model_text
from support.isolation import UNRULY, children, model
from support.model_text import noise

X = noise(5)
CRASH = r"crashed with signal 11 \(SIGSEGV"


def unruly(**options):
    return bp.Runtime({"isolate": "unruly", "plugin": UNRULY, **options})


def assert_right(program):
    np.testing.assert_allclose(program.run({"x": X})[0], np.sin(X), atol=1e-6)


def devices_of(program):
    return {node.device for node in program.plan().nodes}


def kill_and_wait(pids):
    for pid in pids:
        isolation.kill_child(pid)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("load crash", CRASH + ".* while loading"),
        ("load hang", "hung for 2 s while loading"),
        ("create exit", "exited with status 7 while loading"),
        ("list crash", CRASH + ".* while listing its devices"),
        ("open crash", CRASH + ".* while opening a device"),
        ("check crash", CRASH + r".* while checking 'a' \(Neg\)"),
        ("prepare exit", r"exited with status 7 while preparing 'a' \(Neg\)"),
        ("specialize crash", CRASH + r".* while specializing 'a' \(Neg\)"),
        ("run crash", CRASH + r".* while running 'y' \(Neg\)"),
        ("run garble", r"sent a malformed message while running 'y' \(Neg\)"),
    ],
)
def test_a_fault_at_any_stage_is_an_error(monkeypatch, fault, message):
    monkeypatch.setenv("UNRULY", fault)
    before = isolation.held()
    with pytest.raises(bp.Error, match=f"the plugin 'unruly\\w*' {message}") as failure:
        runtime = unruly(isolate_timeout=2 if "hang" in fault else 60)
        runtime.compile(model(), "unruly").run({"x": X})
    assert failure.value.status == bp.Status.UNAVAILABLE
    runtime = failure = None
    gc.collect()
    assert isolation.held()[0] <= before[0]


@pytest.mark.parametrize("stage", ["list", "open", "check", "prepare", "specialize", "run"])
def test_a_list_moves_on_and_a_later_program_starts_again(monkeypatch, stage):
    monkeypatch.setenv("UNRULY", f"{stage} crash")
    log = []
    runtime = bp.Runtime({"isolate": "unruly", "plugin": UNRULY}, lambda _, text: log.append(text))
    first = runtime.compile(model(), "unruly,cpu")
    assert_right(first)
    assert devices_of(first) == {"cpu:0"}
    assert "SIGSEGV" in first.plan().report()
    assert "unruly's last words" in log

    monkeypatch.delenv("UNRULY")
    second = runtime.compile(model(), "unruly,cpu", {"weigh": False})
    for program in (second, first):
        assert_right(program)
    assert "unruly:0" in devices_of(second) - devices_of(first)


@pytest.mark.parametrize("stage", ["release", "close", "destroy"])
def test_a_crash_while_letting_go_harms_nothing(monkeypatch, stage):
    monkeypatch.setenv("UNRULY", f"{stage} crash")
    before = children()
    runtime = unruly(weigh=False)
    assert_right(runtime.compile(model(), "unruly"))
    assert_right(runtime.compile(model(), "unruly"))
    del runtime
    assert children() <= before


@pytest.mark.parametrize(
    ("kind", "message"),
    [("crash", "signal 11"), ("exit", "exited with status 3"), ("hang", "hung for 2 s")],
)
def test_sims_faults_from_the_command_line(tmp_path, kind, message):
    flags = ["--set", "sim.devices=2", "--set", "isolate=sim", "--set", f"sim.fault={kind}:Sin"]
    flags += ["--set", "isolate_timeout=2"] if kind == "hang" else []
    graph = model_text.parse(isolation.NEGATIONS)
    (z,), report = cli.run_with_report(graph, {"x": X}, *flags, "--device", "sim:0,sim:1,cpu")
    np.testing.assert_allclose(z, np.sin(X), atol=1e-6)
    assert {(node["device"], node["how"]) for node in report["nodes"]} == {("cpu:0", "rerouted")}
    assert all(part in report["notes"][0] for part in ("'sim'", message, "'b' (Sin)", "repeated"))
    for alone in [["sim"], ["sim,cpu", "--strict"]] if kind == "crash" else []:
        with pytest.raises(cli.CommandError, match=message) as failure:
            cli.run(graph, {"x": X}, *flags, "--device", *alone)
        assert failure.value.returncode == 1


def test_an_op_that_only_the_lost_plugin_has_names_the_crash(monkeypatch):
    monkeypatch.setenv("UNRULY", "run crash")
    graph = "(float[N] x) => (y) { y = com.example.Twice(x) }"
    with pytest.raises(bp.Error, match=CRASH + r".*'y' \(Twice\)"):
        unruly().compile(model(graph), "unruly,cpu").run({"x": X})


def test_wild_writes_reach_neither_inputs_nor_weights_nor_earlier_outputs(monkeypatch):
    monkeypatch.setenv("UNRULY", "run scribble")
    runtime = unruly(weigh=False)
    earlier = runtime.compile(model("(float[N] x) => (z) { z = Neg(x) }"), "unruly").run({"x": X})
    graph = model_text.parse(
        "(float[N] x) => (z) { a = Pow(w, x) y = Neg(a) z = Add(y, x) }", w=X**2
    )
    program = runtime.compile(bp.Model.parse(graph.SerializeToString()), "unruly,cpu")
    np.testing.assert_allclose(program.run({"x": X})[0], X - (X**2) ** X, rtol=1e-5)
    assert devices_of(program) == {"cpu:0"}
    np.testing.assert_array_equal(earlier[0], -X)


def test_nonsense_from_the_child_gives_an_error_or_the_right_answer(monkeypatch):
    monkeypatch.setenv("UNRULY", "check crash")
    runtime = unruly(weigh=False)
    right = 0
    for seed in range(60):
        monkeypatch.setenv("UNRULY", f"{['check', 'prepare', 'specialize'][seed % 3]} lie {seed}")
        try:
            assert_right(runtime.compile(model(), "unruly,cpu"))
            right += 1
        except bp.Error as error:
            assert "unruly" in str(error)
    assert right > 30


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_carried_state_is_an_error_if_it_was_lost_and_else_goes_on(device):
    tokens = np.random.default_rng(0).integers(0, decoder.VOCABULARY, (1, 4))
    earlier = children()
    runtime = bp.Runtime({"isolate": device, "sim.devices": 1})
    parsed = bp.Model.parse(decoder.model().SerializeToString())
    context = decoder.context(runtime.compile(parsed, f"{device},cpu,reference"))
    context.run(decoder.feeds(tokens[:, :3], 3, "mask") | decoder.pasts(1, 0))
    kill_and_wait(children() - earlier)
    last = decoder.feeds(tokens[:, 3:], 4, "mask")
    if device == "sim":
        for attempt in (lambda: context.run(last), lambda: context.state("past.0.key")):
            with pytest.raises(bp.Error, match=r"state carried to .* is lost.*'sim'.*signal 9"):
                attempt()
        last = decoder.feeds(tokens, 4, "mask") | decoder.pasts(1, 0)
    logits = context.run(last)[0].numpy()[:, -1]
    np.testing.assert_allclose(logits, decoder.expected(tokens)[0][:, -1], atol=1e-4)


def test_a_tensor_on_a_lost_device_is_an_error_and_single_ops_start_again():
    earlier = children()
    runtime = bp.Runtime({"isolate": "sim", "sim.devices": 1})
    old = runtime.op("Neg", bp.from_dlpack(X).to(runtime.device("sim")))
    kill_and_wait(children() - earlier)
    for attempt in (old.numpy, lambda: runtime.op("Neg", old)):
        with pytest.raises(bp.Error, match="'sim' was killed by signal 9"):
            attempt()
    new = runtime.op("Neg", bp.from_dlpack(X).to(runtime.device("sim")))
    np.testing.assert_array_equal(new.numpy(), -X)


def test_devices_survives_a_plugin_that_crashes_while_loading():
    env = {"BACKPLANE_PLUGIN_PATH": str(UNRULY.parent), "UNRULY": "load crash"}
    report = cli.backplane_json("devices", env=env)
    assert "cpu:0" in [device["name"] for device in report["devices"]]
    assert report["plugins"][0]["state"] == "crashed"
    assert "SIGSEGV" in report["plugins"][0]["reason"]


def test_a_plugin_has_no_input_and_prints_to_stderr():
    command = [cli.BINARY, "devices", "--json", "--plugin", UNRULY]
    env = os.environ | {"UNRULY": "create chatter"}
    done = subprocess.run(command, input="typed", env=env, capture_output=True, text=True)
    assert "unruly:0" in [device["name"] for device in json.loads(done.stdout)["devices"]]
    assert done.stderr == "unruly read -1\n"


HOST = """
import os, signal, sys, threading, backplane as bp
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGINT, lambda *_: None)
os.close(0)
made = []
options = {"isolate": "unruly", "plugin": sys.argv[2], "weigh": False}
thread = threading.Thread(target=lambda: made.append(bp.Runtime(options)))
thread.start()
thread.join()
x = {"x": bp.Tensor.empty("f32", [4])}
def outcome(program):
    try:
        program.run(x)
        return "ran"
    except bp.Error as error:
        return str(error)
def compiled():
    return made[0].compile(sys.argv[1], "unruly")
program = compiled()
os.killpg(0, signal.SIGINT)
print(outcome(program), flush=True)
read, write = os.pipe()
if os.fork() == 0:
    print(outcome(program), outcome(compiled()), sep="\\n", flush=True)
    del program
    made.clear()
    os.write(write, b".")
    # It keeps its copies of the host's descriptors until the test is over.
    os.read(int(sys.argv[3]), 1)
    os._exit(0)
os.read(read, 1)
print(outcome(program), flush=True)
os.environ["UNRULY"] = "run crash"
print(outcome(bp.Runtime(options).compile(sys.argv[1], "unruly")), flush=True)
os.environ["UNRULY"] = "run hang"
outcome(bp.Runtime(options).compile(sys.argv[1], "unruly"))
"""


def test_an_awkward_host_works_and_its_children_end_with_it(tmp_path):
    """It ignores SIGCHLD, has no input, gets a Ctrl-C, forks, and is killed during a hang."""
    read, write = os.pipe()
    handles = []
    path = model_text.save(tmp_path, isolation.NEGATIONS)
    with subprocess.Popen(
        [sys.executable, "-c", HOST, path, UNRULY, str(read)],
        env=os.environ | {"PYTHONPATH": os.path.dirname(bp.__path__[0])},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        pass_fds=[read],
        start_new_session=True,
    ) as host:
        try:
            lines = [host.stdout.readline().strip() for _ in range(6)]
            handles = [isolation.handle_of(pid, host.pid) for pid in children(host.pid)]
            host.kill()
            ended = [bool(select.select([handle], [], [], 60)[0]) for handle in handles]
        finally:
            host.kill()
            for descriptor in (read, write, *handles):
                os.close(descriptor)
    assert (lines[0], *lines[2:4], lines[5]) == ("ran", "ran", "ran", "unruly hangs"), lines
    assert "before this process forked" in lines[1]
    assert "signal 11" in lines[4]
    assert ended == [True, True]


def kill_at_random(seed, mean_seconds, spared, stop):
    """Kills this process's new children, whatever they are doing."""
    draw = random.Random(seed)
    while not stop.wait(draw.expovariate(1 / mean_seconds)):
        if found := sorted(children() - spared):
            isolation.kill_child(draw.choice(found))


@pytest.mark.parametrize("runs", [60, pytest.param(1000, marks=pytest.mark.hosts)])
def test_random_kills_give_right_answers_or_clear_errors_and_leave_nothing(runs):
    gc.collect()
    before = isolation.held()
    parsed = bp.Model.load(zoo.path("tiny-bert-sdpa-traced"))
    inputs = zoo.inputs("tiny-bert-sdpa-traced", 2, 24)
    expected = bp.Runtime().compile(parsed, "reference").run(inputs)[0].numpy()
    runtime = bp.Runtime({"isolate": "sim,cpu", "sim.devices": 2, "threads": 2})
    lists = ["sim", "cpu", "sim:1,reference", "cpu,reference", "sim:0,cpu"]
    start = time.monotonic()
    runtime.compile(parsed, "sim").run(inputs)
    stop = threading.Event()
    killer = threading.Thread(
        target=kill_at_random, args=(0, time.monotonic() - start, before[0], stop)
    )
    killer.start()
    outcomes = Counter()
    draw = random.Random(1)
    program = None
    try:
        for _ in range(runs):
            try:
                program = program or runtime.compile(parsed, draw.choice(lists))
                np.testing.assert_allclose(program.run(inputs)[0], expected, atol=1e-4)
            except bp.Error as error:
                assert re.search("'(sim|cpu)' was killed by signal 9", str(error)), error
                outcomes["error"] += 1
                program = None
                continue
            moved = "signal 9" in program.plan().report()
            outcomes["moved" if moved else "right"] += 1
            program = None if moved or draw.random() < 0.2 else program
    finally:
        stop.set()
        killer.join()
    print(dict(outcomes))
    assert outcomes["error"] + outcomes["moved"] > 0
    assert outcomes["right"] + outcomes["moved"] > 0
    program = runtime = None
    gc.collect()
    assert isolation.held() == before
