"""An f16 value that is computed in f32 is the same number to everything that looks at it."""

import numpy as np
import pytest
from core.rewrites.random_graphs import SEEDS, Draw
from support import graphs, library, model_text

SETUPS = [
    {"device": "cpu"},
    {"device": "sim", "sim.devices": "1", "sim.dtypes": "f32,i64,bool"},
    {"device": "sim", "sim.devices": "1", "sim.ops": "Add,Mul,Sigmoid", "sim.dtypes": "f32"},
]
X = np.concatenate([graphs.floats(30), [60000, -60000, 2048, 1e-4, 1023.5, 0]]).astype(np.float16)
#: Each is exact on every device, given `y` as the file rounds it.
READERS = [
    "z = IsInf(y)",
    "z = Cast <to = 1> (y)",
    "z = Floor(y)",
    "z = Sign(y)",
    "z = Equal(y, x)",
    "z = Greater(y, x)",
    "z = ArgMax(y)",
    "m = Relu(y)  z = Equal(m, y)",
    "m = Abs(y)  z = IsInf(m)",
    "m = Sub(y, y)  z = IsNaN(m)",
    "m = Flatten(y)  z = Cast <to = 11> (m)",
    "m = ReduceMax(y)  z = Equal(m, y)",
]


@pytest.mark.parametrize("outputs", ["z", "y, z"])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("maker", ["Add(x, x)", "Add(x, small)", "Mul(x, x)"])
def test_a_reader_sees_the_value_that_the_file_defines(maker, reader, outputs):
    model = graphs.parse(f"""g (float16[n] x, float16 small) => ({outputs}) {{
        y = {maker}
        {reader}
    }}""")
    inputs = [X, np.array(-0.01, np.float16)]
    expected = library.run(model, inputs, device="reference", rewrite="off")
    for setup in SETUPS:
        for got, want in zip(
            library.run_with_plan(model, inputs, **setup)[0], expected, strict=True
        ):
            np.testing.assert_array_equal(got, want, str(setup), strict=True)


class Arithmetic(Draw):
    """Ops that f32 computes as f16 does, once the result is rounded. They often overflow."""

    def build(self):
        sizes = 2.0 ** self.random.integers(-12, 14, (2, 4, 4))
        self.values = [self.feed(self.data([4, 4]) * size) for size in sizes]
        for _ in range(8):
            self.values.append(self.step(self.recent(), self.recent()))
        a, b = self.values[-1], self.recent()
        tests = [self.op("IsInf", a), self.op("Less", a, b), self.op("Equal", a, b)]
        return tests + [value for value in self.values[2:] if self.maybe() and value in (a, b)]

    def recent(self):
        return self.pick(*self.values, *self.values[-2:] * 3)

    def step(self, a, b):
        op = self.pick("Add", "Sub", "Mul", "Mul", "Max", "Neg", "Transpose", "Reshape", "Where")
        if op == "Reshape":
            return self.view(self.op("Abs", self.view(a, 16)), 4, 4)
        if op == "Where":
            return self.op(op, self.op("Greater", a, b), a, b)
        return self.op(op, a) if op in ("Neg", "Transpose") else self.op(op, a, b)


def test_tests_on_random_arithmetic_come_out_as_in_the_file():
    for seed in SEEDS:
        net = Arithmetic(seed, dtype=np.float16)
        model = net.model(*net.build())
        expected = library.run(model, net.inputs, device="reference", rewrite="off")
        for setup in SETUPS:
            actual, _ = library.run_with_plan(model, net.inputs, **setup)
            for got, want in zip(actual, expected, strict=True):
                np.testing.assert_array_equal(got, want, f"seed {seed}, {setup}", strict=True)


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("pooled", ["top", "top, where"])
def test_each_heat_map_has_its_peak(setup, pooled):
    model = graphs.parse(f"""g (float16[1, 4, 3, 3] x) => (peaks) {{
        heat = Sigmoid(x)
        {pooled} = MaxPool <kernel_shape = [3, 3]> (heat)
        peaks = Equal(heat, top)
    }}""")
    [peaks], _ = library.run_with_plan(model, [graphs.floats(1, 4, 3, 3).astype("f2")], **setup)
    assert peaks.sum((0, 2, 3)).tolist() == [1, 1, 1, 1]


def test_a_layer_that_nothing_tests_stays_one_kernel():
    x, w, b = (graphs.floats(*shape).astype(np.float16) for shape in [(2, 8), (8, 8), (8,)])
    layer = "(float16[2, 8] x) => (y) { p = MatMul(x, w)  q = Add(p, b)  y = Relu(q) }"
    _, plan = library.run_with_plan(model_text.parse(layer, w=w, b=b), [x], device="cpu")
    assert len({node["fused_into"] or node["name"] for node in plan["nodes"]}) == 1
