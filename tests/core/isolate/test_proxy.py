"""An isolated plugin does what it does in the host's process."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import backplane as bp
import numpy as np
import pytest
from models import zoo
from support import decoder, isolation, model_text
from support.build import BUILD
from support.isolation import UNRULY, children, model
from support.model_text import noise

X = noise(5)
every_device = pytest.mark.parametrize("device", ["cpu", "sim"])


@pytest.fixture(scope="module")
def isolated():
    return bp.Runtime({"isolate": "all", "sim.devices": 2, "threads": 2, "plugin": UNRULY})


@pytest.fixture(scope="module")
def plain():
    return bp.Runtime({"sim.devices": 2, "threads": 2})


@every_device
@pytest.mark.parametrize("name", ["tiny-bert-sdpa-traced", "tiny-resnet-traced-qdq"])
def test_a_model_has_the_same_plan_and_results(isolated, plain, device, name):
    inputs = zoo.inputs(name, 2, 9)
    ours, theirs = (runtime.compile(zoo.path(name), device) for runtime in (isolated, plain))
    np.testing.assert_array_equal(ours.run(inputs)[0], theirs.run(inputs)[0])
    assert ours.plan().report("json") == theirs.plan().report("json")


@every_device
@pytest.mark.parametrize(
    "graph",
    [
        # Shapes that depend on data.
        "(float[N] x) => (y) { r = Relu(x) i = NonZero(r) j = Neg(i) y = Unique(j) }",
        # A weight that the same process computes, while a kernel is being prepared.
        "(float[N] x) => (y) { v = Sin(w) t = Transpose(v) y = MatMul(x, t) }",
        # Attributes of every kind, and inputs that are read on the host.
        """(float[N] x) => (y) { s = Shape(x) c = ConstantOfShape<value=float[1]{2.5}>(s)
           p = Constant<value_ints=[1,2]>() m = Mul(x, c) l = LeakyRelu<alpha=0.3>(m)
           y = Pad<mode="reflect">(l, p) }""",
        # Each turn of a loop has another seed.
        """(float[N] x) => (y) { n = Constant<value_int=3>() y = Loop(n, "") <body = b (int64 i,
           bool c) => (bool d, float[4] r) { d = Identity(c) r = RandomUniform<seed=1.0,
           shape=[4]>() }> }""",
    ],
)
def test_each_kind_of_call_crosses(isolated, plain, device, graph):
    parsed = bp.Model.parse(model_text.parse(graph, w=noise(2000, 5)).SerializeToString())
    programs = [runtime.compile(parsed, device) for runtime in (isolated, plain)]
    np.testing.assert_array_equal(*(program.run({"x": X})[0].numpy() for program in programs))


def test_a_custom_op_has_its_shape_rule(isolated):
    graph = "(float[N] x) => (y) { t = com.example.Twice(x) y = Neg(t) }"
    program = isolated.compile(model(graph), "unruly")
    for x in (X, X[:2]):
        np.testing.assert_array_equal(program.run({"x": x})[0], -np.tile(x, 2))


@every_device
@pytest.mark.parametrize("wait", [True, False])
def test_a_decoder_carries_its_caches(isolated, device, wait):
    tokens = np.random.default_rng(0).integers(0, decoder.VOCABULARY, (1, 6))
    logits = decoder.expected(tokens)[0]
    parsed = bp.Model.parse(decoder.model().SerializeToString())
    context = decoder.context(isolated.compile(parsed, device))
    for end in range(1, 7):
        inputs = decoder.feeds(np.ascontiguousarray(tokens[:, end - 1 : end]), end, "mask")
        inputs |= decoder.pasts(1, 0) if end == 1 else {}
        result = context.run(inputs, wait=wait)[0].numpy()
        np.testing.assert_allclose(result, logits[:, end - 1 : end], atol=1e-4)


@every_device
def test_the_applications_own_outputs_are_filled(isolated, device):
    program = isolated.compile(model("(float[N] x) => (a, b) { a = Neg(x) b = Exp(a) }"), device)
    x, b = X.copy(), np.zeros_like(X)
    program.run({"x": x}, outputs=[x, b])
    np.testing.assert_allclose([x, b], [-X, np.exp(-X)], rtol=1e-6)


def test_tensors_stay_on_the_device_between_calls(isolated):
    first = bp.from_dlpack(X).to(isolated.device("sim:0"))
    second = isolated.op("Neg", isolated.op("Exp", first).to(isolated.device("sim:1")))
    assert second.device == "sim:1"
    np.testing.assert_allclose(second.numpy(), -np.exp(X), rtol=1e-6)
    with pytest.raises(bp.Error, match="isolated plugin cannot use a stream"):
        bp.Context(isolated.compile(model(), "sim")).use_stream(isolated.device("sim"), 1)


@every_device
def test_threads_share_a_program(isolated, device):
    program = isolated.compile(model(), device)
    inputs = [noise(size, seed=size) for size in range(1, 65)]
    with ThreadPoolExecutor(4) as pool:
        for x, (z,) in zip(inputs, pool.map(lambda x: program.run({"x": x}), inputs), strict=True):
            np.testing.assert_allclose(z, np.sin(x), atol=1e-6)


@every_device
def test_a_kernels_failure_is_only_that(isolated, device):
    graph = "(float[N] x, int64[1] i) => (y) { a = Neg(x) picked = Gather(a, i) y = Neg(picked) }"
    program = isolated.compile(model(graph), device)
    with pytest.raises(bp.Error, match="Gather") as failure:
        program.run({"x": X, "i": np.array([9])})
    assert failure.value.status == bp.Status.INVALID
    assert program.run({"x": X, "i": np.array([2])})[0].numpy() == X[2]


def test_a_group_is_compiled_once_for_both_kinds_of_runtime(tmp_path):
    log = []
    for how in ("sim", ""):
        options = {"isolate": how, "sim.devices": 1, "sim.compile_ms": 1, "cache": tmp_path}
        runtime = bp.Runtime(options, lambda _, message: log.append(message))
        z = runtime.compile(model(), "sim").run({"x": X})[0]
        np.testing.assert_allclose(z, np.sin(X), atol=1e-6)
        assert sum("compiled" in message for message in log) == 1


def test_captured_work_is_replayed():
    logs = {"": [], "recorder": []}
    parsed = bp.Model.parse(decoder.model().SerializeToString())
    for how, log in logs.items():
        options = {"isolate": how, "plugin": BUILD / "tests/core/exec/recorder.so"}
        runtime = bp.Runtime(options, lambda _, message, log=log: log.append(message))
        context = decoder.context(runtime.compile(parsed, "recorder"))
        for end in range(1, 7):
            inputs = decoder.feeds(np.zeros((1, 1), np.int64), end, "mask")
            context.run(inputs | (decoder.pasts(1, 0) if end == 1 else {}))
    assert "replay" in logs["recorder"]
    assert logs[""] == logs["recorder"]


def chain(op, length):
    nodes = " ".join(f"v{i + 1} = {op.replace('$', f'v{i}')}" for i in range(length))
    return model(f"(float[N,N] v0) => (v{length}) {{ {nodes} }}")


@every_device
def test_a_region_is_one_round_trip(device):
    earlier = children()
    runtime = bp.Runtime({"isolate": device, "sim.devices": 1, "threads": 1, "rewrite": False})
    program = runtime.compile(chain("Sin($)", 100), device)
    (child,) = children() - earlier

    def sleeps_after(runs):
        for _ in range(runs):
            program.run({"v0": noise(2, 2)})
        # The last thread serves the channel.
        thread = max(map(int, os.listdir(f"/proc/{child}/task")))
        status = Path(f"/proc/{child}/task/{thread}/status").read_text()
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    before = sleeps_after(1)
    assert sleeps_after(20) - before <= 2 * 20 + 1


def test_a_run_is_cancelled_inside_a_region(isolated):
    program = isolated.compile(chain("MatMul($, $)", 300), "reference")
    program.run({"v0": noise(2, 2)})
    cancel = bp.Cancel()
    threading.Timer(0.1, cancel.set).start()
    with pytest.raises(bp.Error) as failure:
        program.run({"v0": np.eye(300, dtype=np.float32)}, cancel=cancel)
    assert failure.value.status == bp.Status.CANCELLED
    np.testing.assert_array_equal(program.run({"v0": np.eye(2, dtype="f")})[0], np.eye(2))


def test_the_file_is_loaded_only_in_the_child_and_nothing_else_leaks_in(tmp_path):
    earlier = children()
    copy = tmp_path / "libanother_name.so"
    copy.write_bytes(UNRULY.read_bytes())
    with open(tmp_path / "secret", "w") as file:
        os.set_inheritable(file.fileno(), True)
        runtime = bp.Runtime({"isolate": "unruly", "plugin": copy})
    np.testing.assert_allclose(runtime.compile(model(), "unruly").run({"x": X})[0], np.sin(X), 1e-5)
    (child,) = children() - earlier
    assert str(copy) in isolation.maps(child)
    assert str(copy) not in isolation.maps()
    assert not any("secret" in os.readlink(f) for f in Path(f"/proc/{child}/fd").iterdir())
    assert os.getpgid(child) != os.getpgid(0)
    assert signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL


def test_a_misspelt_name_or_timeout_is_refused():
    with pytest.raises(
        bp.Error, match=r"'isolate' names 'smi', which is not a plugin; found .*sim"
    ):
        bp.Runtime({"isolate": "cpu,smi"})
    with pytest.raises(bp.Error, match="'isolate_timeout' must be a whole number"):
        bp.Runtime({"isolate_timeout": "soon"})
    with pytest.raises(bp.Error, match=r"sim\.devices: 'x' is not"):
        bp.Runtime({"isolate": "sim", "sim.devices": "x"})
