"""Order, names, bodies, functions, and the limits on them."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import cli, graphs, library
from support.graphs import assert_matches_peer, floats, parse, port

X = floats(2, 3)
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def refusal(model):
    with pytest.raises(library.StatusError) as caught:
        library.load(model)
    return str(caught.value)


def test_a_chain_of_50000_nodes_runs_even_when_the_file_lists_it_backwards():
    count = 50_000
    nodes = [helper.make_node("Add", [f"v{i}", "one"], [f"v{i + 1}"]) for i in range(count)]
    x = np.arange(4, dtype=np.float32)
    one = numpy_helper.from_array(np.float32(1), "one")
    model = graphs.model(nodes[::-1], [port("v0", x)], [f"v{count}"], initializer=[one])
    np.testing.assert_array_equal(library.run(model, [x])[0], x + count)


def test_a_node_comes_after_what_its_bodies_read():
    model = parse("""g (bool c, float[2, 3] x) => (float[2, 3] y) {
        y = If <then_branch = t () => (a) { a = Neg(late) }, else_branch = e () => (x) {}> (c)
        late = Abs(x)
    }""")
    np.testing.assert_array_equal(library.run(model, [np.array(True), X])[0], -abs(X))
    np.testing.assert_array_equal(library.run(model, [np.array(False), X])[0], X)


def test_every_node_of_the_file_is_reported_once_under_a_name_of_its_own():
    nodes = [
        helper.make_node("Constant", [], ["k"], value_float=2.0),
        helper.make_node("Mul", ["x", "k"], ["a"], name="same"),
        helper.make_node("QuickGelu", ["a"], ["b"], name="same", domain="com.microsoft"),
        helper.make_node("Relu", ["b"], ["y"], name="same_1"),
    ]
    report = cli.plan(graphs.model(nodes, [port("x", X)]))["nodes"]
    assert [node["op"].split("::")[-1] for node in report] == [node.op_type for node in nodes]
    assert len({node["name"] for node in report} - {""}) == len(nodes)


def test_an_input_with_an_initializer_is_a_constant():
    model = parse("g (float[2] w, float[2] x) => (y) <float[2] w = {10, 20}> { y = Add(x, w) }")
    assert library.run(model, [np.float32([1, 2])])[0].tolist() == [11, 22]


@pytest.mark.parametrize("name", ["?", "None", "-1", "*", "", "n + 1"])
def test_dimensions_with_a_placeholder_name_may_differ(name):
    ports = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [name]) for x in "ab"]
    model = graphs.model([helper.make_node("Add", ["a", "b"], ["y"])], ports)
    assert library.run(model, [np.float32([1]), np.float32([1, 2])])[0].tolist() == [2, 3]


def test_dimensions_that_share_a_name_may_differ_too():
    model = parse("g (float[batch] a, float[batch] b) => (y) { y = Add(a, b) }")
    assert library.run(model, [np.float32([1]), np.float32([1, 2])])[0].tolist() == [2, 3]


def test_a_loop_body_may_take_its_iteration_as_a_list_of_one():
    model = parse("""g (int64 n) => (y) {
        y = Loop <body = b (int64[1] i, bool[1] go) => (go, pair) {
            pair = Concat <axis = 0> (i, i)
        }> (n, "")
    }""")
    assert library.run(model, [np.array(2)])[0].tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("flag", [True, False])
def test_nested_bodies_read_values_and_constants_of_every_outer_graph(flag):
    model = parse("""g (bool c, float[2, 3] x) => (y, steps) <int64 n = {3}, float k = {0.5}> {
        far = Abs(x)
        y, steps = Loop <body = b (int64 i, bool go, float[2, 3] sum) => (go, next, near) {
            near = Mul(sum, k)
            next = If <
                then_branch = t () => (a) { a = Add(near, far) },
                else_branch = e () => (d) { m = Mul(x, k) d = Sub(m, near) }
            > (c)
        }> (n, "", x)
    }""")
    total, steps = X, []
    for _ in range(3):
        steps.append(total * 0.5)
        total = steps[-1] + abs(X) if flag else X * 0.5 - steps[-1]
    got = library.run(model, [np.array(flag), X])
    np.testing.assert_allclose(got[0], total, rtol=1e-6)
    np.testing.assert_allclose(got[1], steps, rtol=1e-6)


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", scan_input_directions = [1, 0], scan_output_directions = [1]",
        ", scan_input_axes = [1, -1], scan_output_axes = [1]",
        ", scan_output_axes = [-1]",
        ", scan_input_axes = [2, 0], scan_output_axes = [-3]",
    ],
)
def test_scan_follows_its_axes_and_directions(attributes):
    model = parse(f"""g (float[3, 3] s, float[3, 3, 3] a, float[3, 3, 3] b) => (last, all) {{
        outer = Abs(s)
        last, all = Scan <num_scan_inputs = 2 {attributes},
            body = b (float[3, 3] old, float[3, 3] p, float[3, 3] q) => (new, seen) {{
                scaled = Mul(old, p)
                new = Add(scaled, q)
                seen = Sub(new, outer)
            }}> (s, a, b)
    }}""")
    assert_matches_peer(model, [floats(3, 3), floats(3, 3, 3), np.cos(floats(3, 3, 3))])


def test_sequence_map_takes_sequences_by_element_and_tensors_whole():
    model = parse("""g (float[2, 3] x) => (y) {
        rows = SplitToSequence(x)
        mapped = SequenceMap <body = b (float[1, 3] row, float[2, 3] all, float[1, 3] again)
                                     => (float[2, 3] out) {
            sum = Add(row, all)
            out = Mul(sum, again)
        }> (rows, x, rows)
        y = ConcatFromSequence <axis = 0> (mapped)
    }""")
    want = np.concatenate([(row + X) * row for row in X])
    np.testing.assert_allclose(library.run(model, [X])[0], want, rtol=1e-6)


def test_functions_pass_on_attributes_defaults_and_absent_inputs():
    model = parse(f"""g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) <float top = {{0.5}}> {{
            y = local.Outer <slope = 0.25> (x, top)
            z = local.Outer (y)
        }}
        {FUNCTION} Outer <slope: float = 2.0> (x, top) => (y) {{
            t = local.Inner <a = @slope> (x)
            y = Clip(t, "", top)
        }}
        {FUNCTION} Inner <a> (x) => (t) {{ t = LeakyRelu <alpha: float = @a> (x) }}""")
    y = np.minimum(np.where(X < 0, X / 4, X), 0.5)
    np.testing.assert_array_equal(library.run(model, [X]), [y, np.where(y < 0, y * 2, y)])


def test_a_function_is_read_at_its_own_opset():
    model = parse("""g (float[2, 3] x) => (y) { y = local.Rows(x) }
        <domain: "local", opset_import: ["": 11]>
        Rows (x) => (y) { y = ReduceMax <axes = [1], keepdims = 0> (x) }""")
    np.testing.assert_array_equal(library.run(model, [X])[0], X.max(1))


def test_a_graph_passed_to_a_function_sees_the_callers_names():
    model = parse(f"""g (bool c, float[2, 3] x) => (y) {{
            y = local.Choose <branch = t () => (a) {{ a = Neg(x) }}> (c, c)
        }}
        {FUNCTION} Choose <branch> (c, x) => (y) {{
            y = If <then_branch: graph = @branch, else_branch: graph = @branch> (c)
        }}""")
    np.testing.assert_array_equal(library.run(model, [np.array(True), X])[0], -X)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{ y = Add(x, z) z = Neg(y) }", "cycle through node"),
        ("{ y = Neg(x) y = Abs(x) }", "'y' is defined twice"),
        ("{ y = Add(x, ghost) }", "nothing produces its input 'ghost'"),
        ("{ z = Neg(x) }", "nothing produces the output 'y'"),
        ("{ y = If(x) }", "it has no then_branch"),
        ("{ y = Concat(x, x) }", "axis is missing"),
        (f"{{ y = local.F(x) }} {FUNCTION} F (a) => (b) {{ b = local.F(a) }}", "calls itself"),
    ],
)
def test_a_malformed_graph_is_refused_with_the_cause(text, cause):
    assert cause in refusal(parse("g (float[2] x) => (y) " + text))


def test_functions_that_would_inline_to_billions_of_nodes_are_refused():
    text = f"g (float x) => (y) {{ y = local.F0(x) }} {FUNCTION} F40 (a) => (b) {{ b = Neg(a) }}"
    for i in range(40):
        text += f"{FUNCTION} F{i} (a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}"
    assert "limit of 1000000 nodes" in refusal(parse(text))


def field(number, payload):
    """Python's protobuf refuses to nest as deep as these tests do."""
    size, length = len(payload), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def test_bodies_nested_past_the_limit_are_refused():
    graph = b""
    for _ in range(5000):
        graph = field(1, field(4, b"Loop") + field(5, field(1, b"body") + field(6, graph)))
    assert "limit of 64 nested" in refusal(field(7, graph))


def test_more_nodes_than_the_limit_are_refused():
    assert "limit of 1000000 nodes" in refusal(field(7, field(1, field(4, b"A")) * 1_000_001))


@pytest.mark.parametrize(("shape", "limit"), [([1] * 33, "32"), ([2**31] * 3, "2^40")])
def test_an_input_past_the_limits_on_rank_and_size_is_refused(shape, limit):
    ports = [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)]
    assert f"limit of {limit}" in refusal(graphs.model([], ports))


def test_everything_that_cannot_be_read_is_named_at_once():
    message = refusal(
        parse("""g (string[2] text, seq(float[2]) list, map(int64, float) table) => (string[2] y) {
            words = Constant <value_strings = ["a"]> ()
            y = StringConcat(text, words)
        }""")
    )
    for piece in (
        "input 'text' is a string tensor",
        "input 'list' is a sequence",
        "input 'table' is a map",
        "output 'y' is a string tensor",
        "(Constant): it holds strings",
        "StringConcat",
    ):
        assert piece in message


def test_a_problem_in_every_layer_does_not_hide_a_rare_one():
    layers = " ".join(f"x{i + 1} = Cast <to = 8> (x{i})" for i in range(500))
    message = refusal(
        parse(f'g (float x0) => (y) {{ {layers} y = Constant <value_string = "a"> () }}')
    )
    assert "it makes strings (and 499 more like it)" in message
    assert "it holds strings" in message


def test_every_unknown_op_is_named_at_once():
    model = parse("g (float[2] x) => (y) { a = Frobnicate(x) b = Relu(a) y = local.Twiddle(b) }")
    with pytest.raises(library.StatusError, match=r"(?s)Frobnicate.*local::Twiddle"):
        library.run(model, [floats(2)])
