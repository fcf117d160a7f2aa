"""Devices that run only whole patterns, and those that take all that they can as one group."""

import json

import backplane as bp
import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import build, graphs

CHIP = {"sim.devices": 1, "sim.quantized": True}
COMPILER = {"sim.devices": 1, "sim.compile_ms": 1, "sim.ops": "Add,Neg,Relu"}
X = graphs.floats(1, 4, 8, 8)


class Network:
    """A QDQ model, as ONNX Runtime's quantiser writes one."""

    def __init__(self):
        self.nodes, self.stored, self.random = [], [], np.random.default_rng(0)

    def op(self, op, *inputs, name=None, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.stored.append(
                    numpy_helper.from_array(np.asarray(value), f"c{len(self.stored)}")
                )
            names.append(value if isinstance(value, str) else self.stored[-1].name)
        name = name or f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def rounded(self, x, scale=0.05, dtype=np.uint8):
        parameters = np.float32(scale), dtype(100)
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *parameters), *parameters)

    def conv(self, x, name, quantized=True):
        codes = self.random.integers(-9, 9, (4, 4, 3, 3), np.int8)
        scales = self.random.uniform(0.01, 0.03, 4).astype(np.float32)
        floats = codes * scales[:, None, None, None]
        weights = self.op("DequantizeLinear", codes, scales, axis=0) if quantized else floats
        return self.op("Conv", x, weights, name=name, pads=[1] * 4)

    def model(self, *outputs):
        return graphs.model(self.nodes, [graphs.port("x", X)], outputs, initializer=self.stored)


def residual_network(float_layer=False):
    n = Network()
    x = n.rounded("x")
    y = n.rounded(n.op("Relu", n.conv(x, "first")), 0.03)
    y = n.rounded(n.conv(y, "second", quantized=not float_layer))
    y = n.rounded(n.op("Add", n.rounded(n.conv(y, "third")), x, name="sum"), 0.07)
    y = n.rounded(n.op("GlobalAveragePool", y, name="pool"), 0.02)
    return n.model(n.rounded(n.op("Flatten", y), 0.02))


def parse(model):
    return bp.Model.parse(model.SerializeToString())


def nodes_of(plan):
    return {node["name"]: node for node in json.loads(plan.report("json"))["nodes"]}


def groups_of(nodes, device="sim:0"):
    return {n["fused_into"] or n["name"] for n in nodes.values() if n["device"] == device}


def run(model, options, device="sim", x=X, tolerance=1e-5):
    """Checks the results, and gives the plan."""
    program = bp.Runtime(options).compile(parse(model), device)
    for got, wanted in zip(program.run({"x": x}), graphs.run_peer(model, [x]), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, atol=tolerance)
    return program.plan()


def test_a_quantised_network_is_one_group_on_a_chip_without_floats():
    plan = run(residual_network(), CHIP)
    assert groups_of(nodes_of(plan)) == {"first"}
    assert len(json.loads(plan.report("json"))["transfers"]) == 2


def test_a_float_layer_goes_elsewhere_and_the_target_file_agrees(tmp_path):
    model, runtime = residual_network(float_layer=True), bp.Runtime(CHIP)
    real = nodes_of(run(model, CHIP))
    assert [real[name]["device"] for name in ("first", "second", "third", "sum")] == [
        "sim:0",
        "cpu:0",
        "sim:0",
        "sim:0",
    ]
    assert "only when quantised" in real["second"]["reason"]
    assert groups_of(real) == {"first", "third"}
    (tmp_path / "chip.json").write_text(runtime.ops("sim:0", "json"))
    planned = nodes_of(bp.Runtime().plan(parse(model), target=tmp_path / "chip.json"))
    assert {name: node["device"] for name, node in planned.items()} == {
        name: node["device"] for name, node in real.items()
    }


def test_a_target_with_channels_last_keeps_its_patterns_whole(tmp_path):
    target = json.loads(bp.Runtime(CHIP).ops("sim:0", "json"))
    for row in target["quantized"]:
        row["channels_last"] = row["op"] in ("Conv", "GlobalAveragePool")
    (tmp_path / "chip.json").write_text(json.dumps(target))
    nodes = nodes_of(bp.Runtime().plan(parse(residual_network()), target=tmp_path / "chip.json"))
    assert {nodes[name]["device"] for name in ("first", "second", "third", "sum", "pool")} == {
        "sim:0"
    }


def test_a_near_miss_says_what_is_amiss():
    n = Network()
    shown = n.conv(n.rounded("x"), "shown")
    wide = n.conv(n.rounded(shown, dtype=np.uint16), "wide")
    nodes = nodes_of(run(n.model(shown, n.rounded(wide)), CHIP))
    assert "its result does not go to a QuantizeLinear alone" in nodes["shown"]["reason"]
    assert "has codes of u16" in nodes["wide"]["reason"]


def test_an_earlier_device_and_a_pin_come_before_a_claim():
    assert not groups_of(nodes_of(run(residual_network(), CHIP, "reference,sim")))
    nodes = nodes_of(run(residual_network(), CHIP | {"pin.second": "reference"}))
    assert (nodes["second"]["device"], nodes["third"]["device"]) == ("reference:0", "sim:0")


@pytest.mark.parametrize("fault", ["refuse", "refuse_shape"])
def test_a_refusal_falls_back_from_the_group_to_its_patterns(fault):
    plan = run(residual_network(), CHIP | {"sim.fault": f"{fault}:Add"})
    nodes = nodes_of(plan)
    assert groups_of(nodes) == {"first", "second", "third", "pool"}
    assert "its group was refused" in nodes["first"]["reason"]
    assert nodes["sum"]["device"] == "cpu:0"
    assert "as sim.fault asks" in nodes["sum"]["reason"]
    assert "a group was refused" in str(plan)


def test_a_plugin_claims_ops_that_its_table_lacks():
    model = graphs.parse(
        "g (float[3] x) => (y, z) { n = Neg(x) e = Exp(x) y = Relu(n) z = Relu(e) }"
    )
    options = {"plugin": build.BUILD / "tests/core/route/claimer.so"}
    nodes = nodes_of(run(model, options, "claimer", graphs.floats(3)))
    assert [node["device"] for node in nodes.values()] == [
        "claimer:0",
        "cpu:0",
        "claimer:0",
        "cpu:0",
    ]


@pytest.mark.parametrize("seed", range(25))
def test_a_group_with_cycles_is_cut_into_the_fewest_parts(seed):
    random, n = np.random.default_rng(seed), Network()
    # For each value: how many of the device's groups must run before it is ready, and whether the
    # last of them is still open to more nodes.
    needs = {"x": (0, False)}
    for _ in range(30):
        op = random.choice(["Add", "Add", "Relu", "Neg", "Sin", "Max"])
        inputs = random.choice(list(needs)[-5:], 2 if op in ("Add", "Max") else 1).tolist()
        own = op not in ("Sin", "Max")
        count = max(needs[i][0] + (own and not needs[i][1]) for i in inputs)
        needs[n.op(op, *inputs)] = count, own
    options = COMPILER | {"weigh": False}
    nodes = nodes_of(run(n.model(*list(needs)[1:]), options, tolerance=1e-3))
    assert len(groups_of(nodes)) <= max(count for count, _ in needs.values())
