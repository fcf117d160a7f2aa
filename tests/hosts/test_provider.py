"""Backplane as a plugin execution provider inside the stock onnxruntime package."""

import ctypes
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from backplane import ort_provider
from models import zoo
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from support import cli
from support.build import build_project
from support.model_text import noise

pytestmark = pytest.mark.hosts
NAME = ort_provider.get_ep_name()
INFO = 1


@pytest.fixture(scope="module", autouse=True)
def _registered():
    ort.register_execution_provider_library(NAME, ort_provider.get_library_path())


def parse(graph, **weights):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model.SerializeToString()


def open_session(model, options=None, settings=None):
    settings = settings or ort.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in ort.get_ep_devices() if device.ep_name == NAME]
    settings.add_provider_for_devices(devices, {"device": "cpu"} | (options or {}))
    # Otherwise Python answers an error by starting again without the provider.
    return ort.InferenceSession(model, settings, enable_fallback=False)


def talkative():
    settings = ort.SessionOptions()
    settings.log_severity_level = INFO
    return settings


def assigned(session, provider):
    """The ops of each part that the host gave to the provider."""
    return sorted(
        sorted(node.op_type for node in part.get_nodes())
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name == provider
    )


def left_to_host(session):
    return sorted(op for part in assigned(session, "CPUExecutionProvider") for op in part)


def assert_same(session, model, *feeds):
    settings = ort.SessionOptions()
    # Without VNNI, its products of u8 and i8 saturate unless it is asked.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    oracle = ort.InferenceSession(model, settings, ["CPUExecutionProvider"])
    for inputs in feeds:
        for ours, theirs in zip(session.run(None, inputs), oracle.run(None, inputs), strict=True):
            if isinstance(theirs, np.ndarray) and theirs.dtype == np.float32:
                bound = 1e-4 * np.abs(theirs).max(initial=0)
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)


LAYER = "(float[N,64] x) => (float[N,512] y) { p = MatMul(x, w) s = Add(p, b) y = Tanh(s) }"
WEIGHTS = {"w": noise(64, 512) / 8, "b": noise(512)}


@pytest.mark.parametrize("name", [name for name in zoo.tiny_names() if "f16" not in name])
def test_an_exported_model_is_one_part_and_gives_the_hosts_answers(name):
    session = open_session(zoo.path(name))
    assert (len(assigned(session, NAME)), left_to_host(session)) == (1, [])
    assert_same(session, zoo.path(name), zoo.inputs(name, 1, 16), zoo.inputs(name, 3, 5))


def test_shapes_may_change_between_small_and_large_outputs(capfd):
    model = parse(LAYER, **WEIGHTS)
    session = open_session(model, settings=talkative())
    assert "Large outputs are written in place" in capfd.readouterr().err
    assert left_to_host(session) == []
    assert_same(session, model, *({"x": noise(n, 64)} for n in (100, 1, 300, 200, 0, 64, 65)))


def test_an_output_whose_shape_needs_data_is_not_held_to_its_declaration():
    model = parse(
        "(float[N] x) => (float[N] y) { k = Greater(x, z) y = Compress(x, k) }", z=noise()
    )
    session = open_session(model)
    assert left_to_host(session) == []
    everything = {"x": np.full(100_000, 9, np.float32)}
    assert_same(session, model, everything, everything, {"x": noise(100_000)})


def test_a_shape_may_come_from_an_input():
    model = parse("(float[N] x, int64[2] s) => (float[A,B] y) { r = Reshape(x, s) y = Exp(r) }")
    feeds = ({"x": noise(60_000), "s": np.array(s)} for s in ([2, -1], [-1, 3], [600, 100]))
    assert_same(open_session(model), model, *feeds)


def test_a_bound_output_is_filled():
    session, x = open_session(parse(LAYER, **WEIGHTS)), noise(100, 64)
    y = np.zeros((100, 512), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, np.tanh(x @ WEIGHTS["w"] + WEIGHTS["b"]), atol=1e-5)


def test_a_model_is_split_around_strings_into_the_fewest_parts(capfd):
    model = parse("""(float[N] x) => (float[N] y, string[N] text) {
        a = Abs(x)  n = Cast<to=7>(a)  text = Cast<to=8>(n)  back = Cast<to=1>(text)
        side = Sin(x)  y = Mul(back, side) }""")
    session = open_session(model, settings=talkative())
    assert assigned(session, NAME) == [["Abs", "Cast", "Sin"], ["Mul"]]
    assert "Backplane leaves Cast 'text' to the host" in capfd.readouterr().err
    assert_same(session, model, {"x": noise(9) * 50})


#: Leaves ai.onnx.ml to the host.
NO_ML = {"ml.visible": ""}


def test_unknown_ops_stay_with_the_host_and_work_on_weights_follows_its_reader():
    model = parse(
        """(float[N,8] x) => (float[N,8] y) {
        a = Exp(x)  w = DequantizeLinear(q, s)  n = ai.onnx.ml.Normalizer<norm="L1">(a)
        y = Mul(n, w) }""",
        q=np.arange(8, dtype=np.int8),
        s=np.float32(0.5),
    )
    session = open_session(model, NO_ML)
    assert assigned(session, NAME) == [["DequantizeLinear", "Mul"], ["Exp"]]
    assert left_to_host(session) == ["Normalizer"]
    assert_same(session, model, {"x": noise(3, 8)})


def test_an_op_that_the_planner_refuses_is_found_and_left_alone():
    model = parse("""(float[N,8] x) => (float[N,16] y) {
        a = Exp(x)  s = SequenceConstruct(a, x)  b = ConcatFromSequence<axis=1>(s)
        m = com.microsoft.MurmurHash3<positive=0>(b)  c = Cast<to=1>(m)  y = Abs(c) }""")
    session = open_session(model)
    assert (len(assigned(session, NAME)), left_to_host(session)) == (2, ["MurmurHash3"])
    assert_same(session, model, {"x": np.zeros((2, 8), np.float32)})


def test_a_sequence_may_be_inside_a_part_but_not_at_its_edge():
    body = "{ a = Exp(x) s = SequenceConstruct(a, x) t = SequenceInsert(s, a) %s }"
    inside = parse("(float[N] x) => (float[M] y) " + body % "y = ConcatFromSequence<axis=0>(t)")
    session = open_session(inside)
    assert left_to_host(session) == []
    assert_same(session, inside, {"x": noise(4)})

    session = open_session(parse("(float[N] x) => (seq(float[N]) t) " + body % ""))
    assert assigned(session, NAME) == [["Exp"]]
    x = noise(4)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], [np.exp(x), x, np.exp(x)], 1e-6)


def test_control_flow_is_taken_whole_with_what_its_bodies_read():
    model = parse(
        """(float[N,64] x, int64 turns, bool flag) => (float[N,64] y, float[T,N,64] all) {
        e = Sin(x)
        y, all = Loop(turns, , x) <body = step (int64 i, bool c, float[N,64] v)
                                         => (bool go, float[N,64] next, float[N,64] seen) {
            go = Identity(c)
            next = If(flag) <
                then_branch = a () => (float[N,64] t) { p = MatMul(v, w) t = Add(p, e) },
                else_branch = b () => (float[N,64] f) {
                    k = Constant<value = float[1] {3}>() f = Mul(v, k) }>
            seen = Cos(next)
        }> }""",
        w=noise(64, 64) / 8,
    )
    session = open_session(model)
    assert (assigned(session, NAME), left_to_host(session)) == ([["Loop", "Sin"]], [])
    feeds = [
        {"x": noise(n, 64), "turns": np.array(turns), "flag": np.array(flag)}
        for n, turns, flag in [(2, 3, True), (5, 2, False)]
    ]
    assert_same(session, model, *feeds)


def test_the_bodies_of_a_branch_that_needs_the_host_are_still_taken():
    model = parse(
        """(float[N,64] x, bool flag) => (float[N,64] y) { y = If(flag) <
        then_branch = a () => (float[N,64] t) { t = MatMul(x, w) },
        else_branch = b () => (float[N,64] f) { e = Exp(x) f = ai.onnx.ml.Normalizer(e) }> }""",
        w=noise(64, 64),
    )
    session = open_session(model, NO_ML)
    assert assigned(session, NAME) == [["Exp"], ["MatMul"]]
    assert_same(session, model, *({"x": noise(2, 64), "flag": np.array(f)} for f in (True, False)))


def test_weights_may_be_external_or_replaced_by_the_session(tmp_path):
    path, x = tmp_path / "model.onnx", noise(40, 64)
    onnx.save(onnx.load_from_string(parse(LAYER, **WEIGHTS)), path, save_as_external_data=True)
    session = open_session(path)
    assert left_to_host(session) == []
    assert_same(session, path, {"x": x}, {"x": x[:3]})

    settings, other = ort.SessionOptions(), noise(64, 512, seed=5) / 8
    value = ort.OrtValue.ortvalue_from_numpy(other)
    settings.add_initializer("w", value)
    session = open_session(parse(LAYER, **WEIGHTS), settings=settings)
    expected = np.tanh(x @ other + WEIGHTS["b"])
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-5)


def test_an_input_with_a_default_may_be_fed():
    model = parse(
        "(float[2000] x, float[2000] b) => (float[2000] y) { y = Add(x, b) }", b=noise(2000)
    )
    x = noise(2000, seed=1)
    assert_same(open_session(model), model, {"x": x}, {"x": x, "b": x}, {"x": x})


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_weights_are_not_copied(tmp_path):
    table = np.ones((1 << 15, 1 << 10), np.float32)
    path = tmp_path / "model.onnx"
    path.write_bytes(parse("(int64[N] i) => (float[N,1024] y) { y = Gather(t, i) }", t=table))
    before = resident_bytes()
    session = open_session(path)
    assert session.run(None, {"i": np.array([7])})[0].sum() == 1024
    assert left_to_host(session) == []
    assert resident_bytes() - before < 1.5 * table.nbytes


def test_threads_may_run_one_session_at_once():
    session = open_session(parse(LAYER, **WEIGHTS))
    inputs = [noise(1 + 13 * (n % 7), 64, seed=n) for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_allclose(y, np.tanh(x @ WEIGHTS["w"] + WEIGHTS["b"]), atol=1e-5)


def test_the_thread_count_is_the_options_or_else_the_sessions():
    def threads_started(options, entry):
        settings = ort.SessionOptions()
        settings.add_session_config_entry("session.intra_op_num_threads", entry)
        before = set(os.listdir("/proc/self/task"))
        session = open_session(parse(LAYER, **WEIGHTS), options, settings)
        session.run(None, {"x": noise(512, 64)})
        return len(set(os.listdir("/proc/self/task")) - before)

    hosts_own = threads_started({"threads": "1"}, "5")
    assert threads_started({}, "5") == hosts_own + 4
    assert threads_started({"threads": "3"}, "5") == hosts_own + 2


def test_the_op_of_a_new_plugin_runs_inside_the_host(tmp_path, capfd):
    cli.backplane("new", "zebra", cwd=tmp_path)
    source = tmp_path / "zebra/plugin.cpp"
    # A floor that no other Relu has.
    source.write_text(source.read_text().replace("0.0F", "0.25F"))
    build_project(source.parent, tmp_path / "build")
    model = parse("(float[N] x) => (float[N] y) { s = Sin(x) y = Relu(s) }")
    options = {"plugin": str(tmp_path / "build/zebra.so"), "device": "zebra"}
    session, x = open_session(model, options, talkative()), noise(50)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], np.maximum(np.sin(x), 0.25), 1e-5)
    assert re.search(r"zebra:0 +1 +native +Relu", capfd.readouterr().err)
    with pytest.raises(Fail, match="Sin"):
        open_session(model, options | {"strict": "on"})


def test_options_that_name_things_reach_the_part_that_has_them(capfd):
    model = parse(
        "(float[N,8] x) => (float[N,8] y) { a = Exp(x) n = ai.onnx.ml.Normalizer(a) y = Sin(n) }"
    )
    session = open_session(model, NO_ML | {"pin.y": "reference", "dim.N": "2"}, talkative())
    assert re.search(r"reference:0 +1 +\w+ +Sin", capfd.readouterr().err)
    assert_same(session, model, {"x": noise(2, 8)})
    with pytest.raises(InvalidArgument, match="N"):
        session.run(None, {"x": noise(3, 8)})
    with pytest.raises(Fail):
        open_session(model, NO_ML | {"pin.n": "cpu"})
    assert "the option pin.n=cpu names nothing" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": "2"}, "the nearest is 'threads'"),
        ({"device": "nowhere"}, "nowhere"),
        ({"plugin": "/no/such.so"}, "such.so"),
    ],
)
def test_a_bad_option_fails_the_session_and_is_named(options, message):
    with pytest.raises(Exception, match=message):
        open_session(parse(LAYER, **WEIGHTS), options)


def test_a_failed_run_gives_its_cause_and_the_next_one_works():
    model = parse("(int64[N] i) => (float[N] y) { y = Gather(t, i) }", t=noise(5))
    session = open_session(model)
    with pytest.raises((InvalidArgument, Fail), match="99"):
        session.run(None, {"i": np.array([99])})
    assert_same(session, model, {"i": np.array([4, 0])})


def test_an_old_host_gets_an_error_and_is_never_asked_for_a_newer_api():
    size, pointer, messages, asked = ctypes.c_size_t, ctypes.c_void_p, [], []
    create_status = ctypes.CFUNCTYPE(pointer, ctypes.c_int, ctypes.c_char_p)(
        lambda _, message: messages.append(message.decode()) or 1
    )
    api, release = (pointer * 1)(ctypes.cast(create_status, pointer)), b"1.22.1"
    functions = [
        ctypes.CFUNCTYPE(pointer, ctypes.c_uint32)(
            lambda version: asked.append(version) or ctypes.addressof(api)
        ),
        ctypes.CFUNCTYPE(pointer)(lambda: ctypes.cast(release, pointer).value),
    ]
    base = (pointer * 2)(*(ctypes.cast(function, pointer) for function in functions))
    create = ctypes.CDLL(ort_provider.get_library_path()).CreateEpFactories
    assert create(b"", base, None, (pointer * 1)(), size(1), ctypes.byref(size())) != 0
    assert messages == [f"{NAME} needs ONNX Runtime 1.24 or later, and this is 1.22.1"]
    assert asked == [1]
