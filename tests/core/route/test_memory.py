"""Models that fit no device alone: where they are cut, what the plan says, and the caps."""

import json
import logging

import backplane as bp
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import decoder, graphs

WIDTH = 64
MATRIX = WIDTH * WIDTH * 4
THREE = "sim:0,sim:1,sim:2"


class Net:
    """Each node is named after its output."""

    def __init__(self, width=WIDTH):
        self.nodes, self.stored = [], []
        self.random = np.random.default_rng(5)
        self.inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", width])]

    def weight(self, *shape):
        array = self.random.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
        self.stored.append(numpy_helper.from_array(array, f"w{len(self.stored)}"))
        return self.stored[-1].name

    def op(self, op, name, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def block(self, name, x, weights=None):
        up, down = weights or (self.weight(WIDTH, 2 * WIDTH), self.weight(2 * WIDTH, WIDTH))
        hidden = self.op("Tanh", f"{name}.act", self.op("MatMul", f"{name}.up", x, up))
        return self.op("Add", f"{name}.sum", x, self.op("MatMul", f"{name}.down", hidden, down))

    def blocks(self, count, x="x"):
        for i in range(count):
            x = self.block(f"b{i}", x)
        return x

    def finish(self, *outputs):
        return graphs.model(self.nodes, self.inputs, outputs, initializer=self.stored)


def chain(count):
    """Each block has 4 * MATRIX of weights."""
    net = Net()
    return net.finish(net.blocks(count))


def load(proto):
    return bp.Model.parse(proto.SerializeToString())


def sims(memory, devices=3, log=None, **options):
    return bp.Runtime({"sim.devices": devices, "sim.memory": int(memory)} | options, log)


def report(plan):
    return json.loads(plan.report("json"))


def places(plan, op="MatMul"):
    return {node.name: node.device for node in plan.nodes if node.op == op}


def memory(plan):
    return {entry["device"]: entry for entry in report(plan)["memory"]}


def check(program, proto, rows=2, **more):
    inputs = {"x": graphs.floats(rows, WIDTH)} | more
    expected = graphs.run_peer(proto, list(inputs.values()))
    for got, want in zip(program.run(inputs), expected, strict=True):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-4, atol=1e-4)


def encoder(layers=6, vocabulary=512):
    net = Net()
    net.inputs = [
        helper.make_tensor_value_info("ids", TensorProto.INT64, ["n", "length"]),
        helper.make_tensor_value_info("mask", TensorProto.FLOAT, ["n", 1, 1, "length"]),
    ]
    x = net.op("Gather", "embed", net.weight(vocabulary, WIDTH), "ids")
    mask = net.op("Log", "bias", "mask")
    for i in range(layers):
        q, k, v = (net.op("MatMul", f"l{i}.{p}", x, net.weight(WIDTH, WIDTH)) for p in "qkv")
        mixed = net.op("Attention", f"l{i}.mix", q, k, v, mask, q_num_heads=2, kv_num_heads=2)
        out = net.op("MatMul", f"l{i}.o", mixed, net.weight(WIDTH, WIDTH))
        x = net.block(f"l{i}", net.op("Add", f"l{i}.res", x, out))
        x = net.op("LayerNormalization", f"l{i}.norm", x, net.weight(WIDTH))
    proto = graphs.model(net.nodes, net.inputs, [x], 23, initializer=net.stored)
    return proto, sum(len(weight.raw_data) for weight in net.stored)


def test_an_encoder_is_cut_between_layers_over_three_devices():
    proto, weights = encoder(layers=8)
    runtime = sims(0.4 * weights)
    program = runtime.compile(load(proto), THREE)
    inputs = {"ids": np.arange(8).reshape(2, 4), "mask": np.ones((2, 1, 1, 4), np.float32)}
    expected = runtime.compile(load(proto), "cpu").run(inputs)[0].numpy()
    np.testing.assert_allclose(program.run(inputs)[0].numpy(), expected, atol=1e-4)
    plan = program.plan()
    layers = {(name.split(".")[0], device) for name, device in places(plan).items()}
    assert len(layers) == 8
    assert {device for _, device in layers} == set(THREE.split(","))
    # Two inputs and an output, and the hidden state and the mask at each cut.
    assert len(report(plan)["transfers"]) == 7
    assert report(plan)["missing"] == []
    assert sum(entry["weights"] for entry in memory(plan).values()) == weights


@pytest.mark.parametrize("memory_bytes", [26 * MATRIX, 1000 * MATRIX])
def test_a_model_that_fits_is_not_cut(memory_bytes):
    plan = sims(memory_bytes).plan(load(chain(6)), {"device": THREE})
    assert {node.how for node in plan.nodes} == {"native"}
    assert [entry["weights"] for entry in memory(plan).values()] == [24 * MATRIX, 0, 0]


def test_a_model_that_fits_a_later_device_of_the_same_kind_goes_there_whole():
    runtime = sims(30 * MATRIX, **{"memory_limit.sim:0": 10 * MATRIX})
    assert set(places(runtime.plan(load(chain(6)), {"device": THREE})).values()) == {"sim:1"}


def test_unequal_devices_take_shares_by_their_size():
    runtime = sims(20 * MATRIX, **{"memory_limit.sim": 10 * MATRIX})
    program = runtime.compile(load(chain(6)), "sim:0,sim:1")
    check(program, chain(6))
    assert [entry["weights"] // MATRIX for entry in memory(program.plan()).values()] == [8, 16]


def test_as_many_layers_as_fit_stay_and_the_rest_go_to_the_host():
    program = sims(15 * MATRIX).compile(load(chain(10)), "sim:0,sim:1")
    check(program, chain(10))
    plan = program.plan()
    assert list(places(plan).values()) == ["sim:0"] * 6 + ["sim:1"] * 6 + ["cpu:0"] * 8
    assert len(report(plan)["transfers"]) == 3
    assert "do not fit in the 240.0 KiB available on sim:1" in plan.nodes[-1].reason
    assert "note: the model needs over 6" in plan.report()


def test_a_table_leaves_before_any_layer_does():
    for vocabulary in (64 * 12, 64 * 100):  # It fits alone, or nowhere.
        proto, _ = encoder(layers=3, vocabulary=vocabulary)
        plan = sims(14 * MATRIX).plan(load(proto), {"device": "sim:0,sim:1"})
        assert places(plan, "Gather") == {"embed": "cpu:0"}
        assert set(places(plan).values()) == {"sim:0", "sim:1"}


def test_a_tied_weight_is_counted_once_and_its_readers_share_a_device():
    net = Net()
    tied = net.weight(WIDTH, 4 * WIDTH), net.weight(4 * WIDTH, WIDTH)
    proto = net.finish(net.block("last", net.blocks(4, net.block("first", "x", tied)), tied))
    program = sims(14 * MATRIX).compile(load(proto), "sim:0,sim:1")
    check(program, proto)
    plan = program.plan()
    assert places(plan)["first.up"] == places(plan)["last.up"] == "sim:0"
    assert [entry["weights"] // MATRIX for entry in memory(plan).values()] == [12, 12]


def test_branches_that_share_weights_are_cut_alike():
    net = Net()
    weights = [(net.weight(WIDTH, 2 * WIDTH), net.weight(2 * WIDTH, WIDTH)) for _ in range(6)]
    branches = {}
    for branch, op in (("then", "Neg"), ("else", "Abs")):
        body = Net()
        x = body.op(op, f"{branch}.x", "x")
        for i, pair in enumerate(weights):
            x = body.block(f"{branch}{i}", x, pair)
        output = helper.make_tensor_value_info(x, TensorProto.FLOAT, None)
        branches[f"{branch}_branch"] = helper.make_graph(body.nodes, branch, [], [output])
    net.inputs.append(helper.make_tensor_value_info("which", TensorProto.BOOL, []))
    proto = net.finish(net.op("If", "y", "which", **branches))
    program = sims(10 * MATRIX).compile(load(proto), THREE)
    for which in (True, False):
        check(program, proto, which=np.array(which))
    where = list(places(program.plan()).values())
    assert where == 2 * (["sim:0"] * 4 + ["sim:1"] * 4 + ["sim:2"] * 4)


def test_a_loops_body_is_cut_like_any_graph():
    body = Net()
    ports = [("trip", TensorProto.INT64, []), ("go", TensorProto.BOOL, [])]
    ports.append(("state", TensorProto.FLOAT, ["n", WIDTH]))
    inputs = [helper.make_tensor_value_info(*port) for port in ports]
    results = [body.op("Identity", "again", "go"), body.blocks(4, "state")]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    net = Net()
    net.stored = [*body.stored, numpy_helper.from_array(np.array(2), "trips")]
    graph = helper.make_graph(body.nodes, "body", inputs, outputs)
    proto = net.finish(net.op("Loop", "y", "trips", "", "x", body=graph))
    program = sims(10 * MATRIX).compile(load(proto), THREE)
    check(program, proto)
    assert list(places(program.plan()).values()) == ["sim:0"] * 4 + ["sim:1"] * 4


def test_nodes_for_the_hosts_layout_stay_with_the_hosts_layers():
    net = Net()
    net.inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 32, 4, 4])]
    x = "x"
    for i in range(8):
        conv = net.op("Conv", f"c{i}", x, net.weight(32, 32, 3, 3), pads=[1] * 4)
        x = net.op("Add", f"s{i}", x, net.op("Sigmoid", f"a{i}", conv))
    proto = net.finish(x)
    program = sims(8 * MATRIX).compile(load(proto), "sim:0,sim:1")
    check(program, proto, x=graphs.floats(1, 32, 4, 4))
    hops = [(copy["from"], copy["to"]) for copy in report(program.plan())["transfers"]]
    assert hops == [("cpu:0", "sim:0"), ("sim:0", "sim:1"), ("sim:1", "cpu:0")]


@pytest.mark.parametrize("seed", range(12))
def test_any_caps_and_sizes_give_right_answers_within_the_caps(seed):
    random = np.random.default_rng(seed)
    caps = [int(MATRIX * random.uniform(1, 20)) for _ in range(3)]
    options = {f"memory_limit.sim:{i}": cap for i, cap in enumerate(caps)}
    runtime = sims(1 << 30, **options, **{"sim.compile_ms": seed % 2})
    proto = chain(int(random.integers(2, 8)))
    program = runtime.compile(load(proto), THREE)
    for rows in random.integers(1, 120, 5):
        check(program, proto, int(rows))
    for i, cap in enumerate(caps):
        assert runtime.device(f"sim:{i}").memory().peak <= cap


def test_work_that_an_exporter_hoisted_stays_with_its_layer():
    net = Net()
    early = [net.op("MatMul", f"b{i}.side", "x", net.weight(WIDTH, WIDTH)) for i in range(6)]
    x = "x"
    for i, side in enumerate(early):
        x = net.op("Mul", f"b{i}.gate", net.block(f"b{i}", x), side)
    program = sims(12 * MATRIX).compile(load(net.finish(x)), THREE)
    check(program, net.finish(x))
    where = places(program.plan())
    assert [where[f"b{i}.side"] for i in range(6)] == [where[f"b{i}.down"] for i in range(6)]


def test_pins_hold_and_strict_forbids_a_cut():
    runtime = sims(10 * MATRIX)
    program = runtime.compile(load(chain(5)), THREE, {"pin.b4.down": "sim:0"})
    check(program, chain(5))
    assert places(program.plan())["b4.down"] == "sim:0"
    assert "cpu:0" not in places(program.plan()).values()
    with pytest.raises(bp.Error, match=r"(?s)strict forbids.*do not fit"):
        runtime.compile(load(chain(5)), THREE, {"strict": "on"})
    pins = {f"pin.b{i}.{part}": "sim:1" for i in range(3) for part in ("up", "down")}
    with pytest.raises(bp.Error, match=r"pinned weights \(192.0 KiB\) do not fit"):
        runtime.plan(load(chain(5)), pins)


def test_a_target_file_tells_whether_a_model_fits(tmp_path):
    described = json.loads(sims(10 * MATRIX).ops("sim", "json").replace('"sim', '"acme'))
    target = tmp_path / "acme.json"
    target.write_text(json.dumps(described))
    model = load(chain(4))
    alone = memory(bp.Runtime().plan(model, target=target))
    assert alone["acme:0"] == {
        "device": "acme:0",
        "weights": 8 * MATRIX,
        "cache": 0,
        "capacity": 10 * MATRIX,
    }
    assert alone["cpu:0"]["weights"] == 8 * MATRIX
    assert list(memory(bp.Runtime().plan(model, {"device": "acme:0,acme:1"}, target))) == [
        "acme:0",
        "acme:1",
    ]
    del described["memory_total"]
    target.write_text(json.dumps(described))
    assert list(memory(bp.Runtime().plan(model, target=target))) == ["acme:0"]
    capped = bp.Runtime({"memory_limit.acme": 6 * MATRIX}).plan(model, target=target)
    assert memory(capped)["acme:0"]["weights"] == 4 * MATRIX
    assert "acme:0  64.0 KiB" in capped.report()


def test_the_figures_for_known_shapes_are_enough_to_run_in():
    options = {"dim.n": 100}
    entry = memory(sims(1 << 30).plan(load(chain(3)), options | {"device": "sim"}))["sim:0"]
    need = entry["weights"] + entry["scratch"] + entry["cache"]
    runtime = sims(1 << 30, memory_limit=need)
    program = runtime.compile(load(chain(3)), "sim", options | {"strict": "on"})
    check(program, chain(3), rows=100)
    assert 0.9 * need < runtime.device("sim").memory().peak <= need


def test_packed_weights_are_counted():
    runtime = bp.Runtime()
    program = runtime.compile(load(chain(3)), "cpu")
    assert memory(program.plan())["cpu:0"]["weights"] == 12 * MATRIX
    assert runtime.device("cpu").memory().in_use == 12 * MATRIX
    del program
    assert runtime.device("cpu").memory().in_use == 0


def test_a_large_run_moves_only_a_layer_and_small_runs_bring_it_back():
    runtime = sims(1 << 30, memory_limit=27 * MATRIX)
    program = runtime.compile(load(chain(6)), "sim")
    for rows, on_sim in ((2, 12), (40, 10), (41, 10), (2, 12), (40, 10), (2, 10)):
        check(program, chain(6), rows)
        assert list(places(program.plan()).values()).count("sim:0") == on_sim
    assert runtime.device("sim").memory().peak <= 27 * MATRIX


def test_a_large_run_spreads_to_an_idle_device():
    program = sims(27 * MATRIX).compile(load(chain(6)), THREE)
    check(program, chain(6), rows=100)
    assert set(places(program.plan()).values()) == {"sim:0", "sim:1"}


def test_only_the_nodes_with_large_values_move_while_another_context_has_the_plan():
    net = Net()
    wide = net.op("Tile", "wide", net.blocks(2), "times")
    net.stored.append(numpy_helper.from_array(np.array([1, 64]), "times"))
    proto = net.finish(net.op("ReduceMax", "y", net.op("Sin", "sin", wide)))
    program = sims(16 * MATRIX).compile(load(proto), "sim")
    other = bp.Context(program)
    check(other, proto)
    check(program, proto, rows=16)
    assert set(places(program.plan()).values()) == {"sim:0"}
    assert places(program.plan(), "Sin") == {"sin": "cpu:0"}
    check(other, proto)
    assert places(program.plan(), "Sin") == {"sin": "sim:0"}


def test_plans_for_several_sizes_share_their_weights():
    runtime = sims(12 * MATRIX)
    program = runtime.compile(load(chain(6)), THREE, {"dim.n": "1,4,8"})
    found = []
    for rows in (1, 8, 4):
        check(program, chain(6), rows)
        found.append(places(program.plan()))
    assert found[0] == found[1] == found[2]
    assert set(found[0].values()) == set(THREE.split(","))


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"strict": "on"}, 400, "strict forbids rerouting: sim:0 cannot allocate.*memory_limit"),
        ({"memory_limit.cpu": MATRIX, "memory_limit.sim": MATRIX}, 1, "no device can hold"),
        ({"memory_limit.cpu": MATRIX}, 4000, "cpu:0.*memory_limit"),
    ],
)
def test_work_that_nothing_can_hold_is_an_error_that_names_the_cap(options, rows, message):
    runtime = sims(1 << 30, memory_limit=10 * MATRIX, **options)
    with pytest.raises(bp.Error, match=message) as raised:
        check(runtime.compile(load(chain(2)), "sim"), chain(2), rows)
    assert raised.value.status == bp.Status.OUT_OF_MEMORY


def test_a_cap_holds_for_all_programs_and_tensors_together():
    runtime = sims(1 << 30, memory_limit=14 * MATRIX)
    programs = [runtime.compile(load(chain(2)), "sim") for _ in range(3)]
    for program in programs:
        check(program, chain(2))
    assert [memory(p.plan())["sim:0"]["weights"] // MATRIX for p in programs] == [8, 4, 0]
    device = runtime.device("sim")
    assert device.memory().free == 14 * MATRIX - device.memory().in_use
    with pytest.raises(bp.Error, match=r"memory_limit allows it 224\.0 KiB"):
        bp.Tensor.empty("f32", [MATRIX], device)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": "1G"}, "whole number of bytes"),
        ({"memory_limit.sim:x": 1}, "must end in a device's name"),
        ({"memory_limit.sim": 1, "memory_limit.sim:0": 2}, "twice"),
        ({"memory_limit.sim:7": 1}, "there is no sim:7"),
        ({"memory_limit.smi": 1}, "no plugin is named 'smi'"),
        ({"memory_limit.reference": 1}, "uses host memory"),
    ],
)
def test_a_bad_cap_is_refused(options, message):
    with pytest.raises(bp.Error, match=message):
        sims(1 << 20, **options).plan(load(chain(1)), {"device": "sim"})


def language_model(layers):
    net = Net()
    net.inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, "n", WIDTH])]
    x, caches = "x", []
    for i in range(layers):
        own = [f"l{i}.key", f"l{i}.value"]
        caches += own
        shape = [1, 2, "past", WIDTH // 2]
        net.inputs += [helper.make_tensor_value_info(c, TensorProto.FLOAT, shape) for c in own]
        q, k, v = (net.op("MatMul", f"l{i}.{p}", x, net.weight(WIDTH, WIDTH)) for p in "qkv")
        heads = {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1}
        mixed = net.op("Attention", f"l{i}.mix", q, k, v, "", *own, **heads)
        net.nodes[-1].output.extend(f"{c}.next" for c in own)
        x = net.block(f"l{i}", net.op("Add", f"l{i}.res", x, mixed))
    outputs = [x, *(f"{c}.next" for c in caches)]
    return graphs.model(net.nodes, net.inputs, outputs, 23, initializer=net.stored), caches


def converse(programs, caches, lengths, after_step):
    contexts = [bp.Context(program) for program in programs]
    for context in contexts:
        for cache in caches:
            context.carry(f"{cache}.next", cache)
    pasts = {cache: np.zeros((1, 2, 0, WIDTH // 2), np.float32) for cache in caches}
    for step, length in enumerate(lengths):
        inputs = {"x": graphs.floats(step + 1, length, WIDTH)[-1:]} | (pasts if step == 0 else {})
        got, want = (context.run(inputs)[0].numpy() for context in contexts)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)
        after_step(step)


def test_each_carried_cache_stays_on_its_layers_device():
    proto, caches = language_model(6)
    lines = []
    runtime = sims(0.4 * 42 * MATRIX, log=lambda _, line: lines.append(line), **{"sim.trace": "on"})
    programs = [runtime.compile(load(proto), devices) for devices in (THREE, "cpu")]

    def after_step(step):
        copies = [line.split(" from ")[1] for line in lines if " copied " in line]
        lines.clear()
        hops = ["host to sim-0", "sim-0 to sim-1", "sim-1 to sim-2", "sim-2 to host"]
        assert step == 0 or copies == hops

    converse(programs, caches, [3, 1, 1, 1], after_step)
    plan = programs[0].plan()
    assert list(places(plan, "Attention").values()) == [f"sim:{i // 2}" for i in range(6)]
    assert len(report(plan)["transfers"]) == 4
    sized = runtime.plan(load(proto), {"device": THREE, "dim.n": 1, "dim.past": 7})
    assert [entry["cache"] for entry in memory(sized).values()] == [4 * 8 * WIDTH * 4] * 3


def test_layers_leave_a_device_one_by_one_as_their_caches_grow():
    proto, caches = language_model(4)
    runtime = sims(33 * MATRIX)
    programs = [runtime.compile(load(proto), devices) for devices in ("sim", "cpu")]
    counts = []

    def after_step(_):
        counts.append(list(places(programs[0].plan(), "Attention").values()).count("sim:0"))

    converse(programs, caches, [4] * 30, after_step)
    assert counts == sorted(counts, reverse=True)
    assert set(counts) == {4, 3, 2}


def test_a_four_bit_decoder_outgrows_its_devices_and_stays_right():
    tokens = np.random.default_rng(0).integers(0, decoder.VOCABULARY, (1, 140))
    logits = decoder.expected(tokens)[0]
    program = sims(150_000).compile(load(decoder.model()), "sim:0,sim:1")
    context = decoder.context(program)
    for start in range(0, 140, 10):
        inputs = decoder.feeds(tokens[:, start : start + 10], start + 10)
        got = context.run(inputs | (decoder.pasts() if start == 0 else {}))[0].numpy()
        np.testing.assert_allclose(got, logits[:, start : start + 10], atol=1e-4)


class Traced:
    """sim does queued work only when the host waits for it, and logs it then."""

    def __init__(self, proto):
        self.lines = []
        runtime = sims(10 * MATRIX, log=self.note, **{"sim.trace": "on"})
        self.program = runtime.compile(load(proto), THREE)

    def note(self, level, line):
        if level == logging.INFO and line.startswith("sim-"):
            self.lines.append(line)

    def take(self):
        taken, self.lines = self.lines, []
        return taken


def test_runs_in_flight_form_a_pipeline_that_the_host_never_waits_for():
    traced = Traced(chain(6))
    inputs = {"x": graphs.floats(2, WIDTH)}
    contexts = [bp.Context(traced.program) for _ in range(3)]
    for context in contexts:
        expected = context.run(inputs)[0].numpy()
        traced.lines.clear()
    outputs = [context.run(inputs, wait=False)[0] for context in contexts]
    assert traced.take() == []
    # No stage of a later run waits for an earlier run.
    for output in reversed(outputs):
        np.testing.assert_array_equal(output.numpy(), expected)
        assert sum(" ran " in line for line in traced.take()) == 24


def test_a_value_for_a_later_stage_is_copied_directly_while_its_own_stage_works():
    net = Net()
    skip = net.op("Sin", "skip", "x")
    x = net.blocks(4, skip)
    proto = net.finish(net.op("Mul", "y", x, skip))
    traced = Traced(proto)
    inputs = {"x": graphs.floats(2, WIDTH)}
    (expected,) = graphs.run_peer(proto, [inputs["x"]])
    # sim does first whatever the host waits for first. If either order can be had, neither the
    # copy nor the stage waits for the other.
    for wait in (True, False):
        traced.take()
        got = traced.program.run(inputs, wait=wait)[0].numpy()
        np.testing.assert_allclose(got, expected, atol=1e-4)
        lines = traced.take()
        hops = [i for i, line in enumerate(lines) if line.endswith("from sim-0 to sim-1")]
        assert len(hops) == 2
        assert hops[0] > lines.index("sim-0 ran b1.sum") if wait else hops[0] == 2
        assert sum("host" in line for line in lines) == 2


def test_a_failure_in_an_early_stage_reaches_the_outputs_of_a_run_that_has_returned():
    net = Net()
    net.inputs.append(helper.make_tensor_value_info("rows", TensorProto.INT64, ["m"]))
    proto = net.finish(net.blocks(6, net.op("Gather", "picked", "x", "rows")))
    context = bp.Context(sims(10 * MATRIX).compile(load(proto), THREE))
    x = graphs.floats(2, WIDTH)
    expected = context.run({"x": x, "rows": np.array([1])})[0].numpy()
    output = context.run({"x": x, "rows": np.array([9])}, wait=False)[0]
    with pytest.raises(bp.Error, match="Gather"):
        output.numpy()
    again = context.run({"x": x, "rows": np.array([1])}, wait=False)[0]
    np.testing.assert_array_equal(again.numpy(), expected)
