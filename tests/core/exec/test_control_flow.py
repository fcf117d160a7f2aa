"""Bodies that never run, random numbers in loops, loops of no trips, and sequences."""

import backplane as bp
import numpy as np
import pytest
from onnx import numpy_helper
from support.graphs import floats, parse

DEVICES = ["auto", "reference", "sim"]
YES, NO = np.array(True), np.array(False)


@pytest.fixture
def runtime():
    return bp.Runtime({"sim.devices": 1, "threads": 1})


def compiled(runtime, text, device="auto", **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return runtime.compile(bp.Model.parse(model.SerializeToString()), device)


def run(program, **inputs):
    return [y.numpy() for y in program.run({k: np.asarray(v) for k, v in inputs.items()})]


FAULTS = {
    "index": "k = Constant <value_int = 700> ()  b = Gather(table, k)",
    "small index": "k = Constant <value_int = 7> ()  b = Gather(row, k)",
    "shape": "b = MatMul(table, table)",
    "decomposed shape": "b = LayerNormalization(x, table)",
    "memory": """s = Constant <value_ints = [1000000, 1000000]> ()
        wide = Expand(one, s)  b = ReduceSum(wide)""",
}
WEIGHTS = {"table": floats(500, 3), "row": floats(3), "one": np.float32(1)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_branch_fails_only_in_the_runs_that_take_it(runtime, device, fault):
    text = f"""g (bool c, float[3] x) => (y) {{
        y = If <then_branch = t () => (a) {{ a = Neg(x) }},
                else_branch = e () => (d) {{ {FAULTS[fault]}  d = Add(x, b) }}> (c)
    }}"""
    program, x = compiled(runtime, text, device, **WEIGHTS), floats(3)
    for _ in range(2):
        np.testing.assert_array_equal(run(program, c=YES, x=x)[0], -x)
        if fault != "memory":
            with pytest.raises(bp.Error):
                run(program, c=NO, x=x)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_loop_of_no_trips_does_not_fail_in_its_body(runtime, fault):
    text = f"""g (int64 n, float[3] x) => (y) {{
        y = Loop <body = l (int64 i, bool go, v) => (go, w) {{
            {FAULTS[fault]}  w = Add(v, b)
        }}> (n, "", x)
    }}"""
    program = compiled(runtime, text, **WEIGHTS)
    np.testing.assert_array_equal(run(program, n=0, x=floats(3))[0], floats(3))


def test_a_costly_constant_is_computed_when_its_branch_first_runs(runtime):
    text = """g (bool c, float[1] x) => (y) {
        y = If <then_branch = t () => (x) {}, else_branch = e () => (d) {
            s = Constant <value_ints = [4096, 1024]> ()
            wide = Expand(row, s)  most = ReduceMax <keepdims = 0> (wide)  d = Add(x, most)
        }> (c)
    }"""
    program = compiled(runtime, text, row=np.arange(1024, dtype=np.float32))
    assert run(program, c=YES, x=np.float32([1]))[0] == 1
    assert runtime.device("cpu").memory().peak < 1 << 20
    assert run(program, c=NO, x=np.float32([1]))[0] == 1024


DRAWS = [
    "r = RandomUniform <shape = [1, 64], seed = 5.0> ()",
    "r = RandomNormal <shape = [1, 64], seed = 0.0> ()",
    "r = RandomUniformLike <seed = -0.25> (half)",
    "r = RandomNormalLike <seed = 1e30> (half)",
    "r = Bernoulli <seed = 5.0> (half)",
    "r = Multinomial <sample_size = 64, seed = 5.0> (half)",
    "p = Constant <value_float = 0.5> ()  r = Dropout <seed = 5> (half, p, yes)",
]
REPEATS = {
    "loop": 'y = Loop <body = l (int64 i, bool go) => (go, r) { DRAW }> (four, "")',
    "nested": """y = Loop <body = o (int64 j, bool on) => (on, z) {
        z = Loop <body = l (int64 i, bool go) => (go, r) { DRAW }> (two, "") }> (two, "")""",
    "branch": """y = Loop <body = l (int64 i, bool go) => (go, z) {
        z = If <then_branch = t () => (r) { DRAW },
                else_branch = e () => (q) { q = Constant <value_float = 0.0> () }> (go)
        }> (four, "")""",
    "scan": "y = Scan <num_scan_inputs = 1, body = l (v) => (r) { DRAW }> (steps)",
    "map": """s = SplitToSequence(steps)
        m = SequenceMap <body = l (v) => (float[] f) { DRAW  f = Cast <to = 1> (r) }> (s)
        y = ConcatFromSequence <axis = 0> (m)""",
}


@pytest.mark.parametrize("device", ["auto", "sim"])
@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize("draw", DRAWS)
def test_a_seeded_op_draws_anew_on_each_trip_and_alike_in_each_run(runtime, device, repeat, draw):
    weights = {"half": np.full((1, 64), 0.5, np.float32), "yes": YES, "steps": floats(4)}
    weights |= {"two": np.array(2), "four": np.array(4)}
    body = REPEATS[repeat].replace("DRAW", draw)
    if "Multinomial" in draw:
        body = body.replace("value_float = 0.0", "value = int32 {0}")
    program = compiled(runtime, f"g () => (y) {{ {body} }}", device, **weights)
    rows = run(program)[0].reshape(4, 64)
    assert len({row.tobytes() for row in rows}) == 4
    for _ in range(3):
        np.testing.assert_array_equal(run(program)[0].reshape(4, 64), rows)
    alone = run(compiled(runtime, f"g () => (r) {{ {draw} }}", device, **weights))[0]
    np.testing.assert_array_equal(rows[:1], alone)


@pytest.mark.parametrize(
    ("output", "nodes", "item"),
    [
        ("float[2, 3] r", "r = Neg(x)", (2, 3)),
        ("r", "r = Transpose(x)", (3, 2)),
        ("int64[2, 5] r", "r = NonZero(x)", (2, 5)),
        ("int64[2, k] r", "r = NonZero(x)", (2, 0)),
    ],
)
def test_a_loop_of_no_trips_stacks_no_items_of_the_body_s_shape(runtime, output, nodes, item):
    text = f"""g (int64 n, bool c, float[a, b] x) => (y) {{
        y = Loop <body = l (int64 i, bool go) => (go, {output}) {{ {nodes} }}> (n, c)
    }}"""
    program = compiled(runtime, text)
    for n, c in (0, YES), (-1, YES), (3, NO):
        assert run(program, n=n, c=c, x=floats(2, 3))[0].shape == (0, *item)


def test_a_scan_of_no_steps_keeps_its_state_and_the_other_extents(runtime):
    text = """g (float[b, 3] h, float[t, b, 3] x) => (last, y) {
        last, y = Scan <num_scan_inputs = 1, scan_output_axes = [1], body = l (s, v) => (n, r) {
            n = Add(s, v)  r = Neg(n)
        }> (h, x)
    }"""
    last, y = run(compiled(runtime, text), h=floats(2, 3), x=floats(0, 2, 3))
    np.testing.assert_array_equal(last, floats(2, 3))
    assert y.shape == (2, 0, 3)


@pytest.mark.parametrize("device", ["auto", "sim"])
def test_edits_of_a_sequence_match_a_list_and_leave_the_original_whole(runtime, device):
    text = """g (float[n] x, int64[t] places, bool[t] adds, int64 trips) => (edited, original) {
        s = SplitToSequence(x)
        last = Loop <body = l (int64 i, bool go, v) => (go, w) {
            place = Gather(places, i)  add = Gather(adds, i)
            w = If <then_branch = t () => (a) {
                    old = SequenceAt(s, i)  item = Neg(old)  a = SequenceInsert(v, item, place) },
                else_branch = e () => (b) { b = SequenceErase(v, place) }> (add)
        }> (trips, "", s)
        edited = ConcatFromSequence <axis = 0> (last)
        original = ConcatFromSequence <axis = 0> (s)
    }"""
    program, x = compiled(runtime, text, device), np.arange(1, 401, dtype=np.float32)
    rng = np.random.default_rng(3)
    for share, spread in (0.5, 400), (1, 1), (0.05, 1), (0.1, 400):
        items, places, adds = x.tolist(), [], rng.random(400) < share
        for i, add in enumerate(adds):
            reach = min(spread, len(items))
            places.append(int(rng.integers(-reach, reach)))
            if add:
                items.insert(places[-1], -x[i])
            else:
                del items[places[-1]]
        edited, original = run(program, x=x, places=places, adds=adds, trips=400)
        assert edited.tolist() == items
        np.testing.assert_array_equal(original, x)


def test_a_scan_copies_its_input_to_the_device_once(runtime):
    text = """g (float[t, 3] x) => (y) {
        y = Scan <num_scan_inputs = 1, body = l (v) => (r) { r = Neg(v) }> (x)
    }"""
    model = bp.Model.parse(parse(text).SerializeToString())
    context = bp.Context(runtime.compile(model, "sim", {"weigh": "off"}))
    y = context.run({"x": floats(9, 3)}, trace=True)[0].numpy()
    np.testing.assert_array_equal(y, -floats(9, 3))
    assert context.trace().count('"x"') == 1
