"""A row of an earlier opset gets the nodes that its opset can express, in that opset's form."""

import numpy as np
import pytest
from onnx import TensorProto
from support import cli, graphs
from support.build import BUILD
from support.graphs import floats

ANY, F32, I8 = 2**64 - 1, 1 << TensorProto.FLOAT, 1 << TensorProto.INT8
X, IMAGE, HEADS = floats(4, 6), floats(1, 2, 5, 5), floats(1, 2, 3, 4)
BYTES, ONE = np.ones((4, 6), np.int8), np.float32(1)
GRID = floats(1, 3, 3, 2)


def flags(op, opset, dtypes=(ANY,)):
    options = {"op": op, "opset": opset, "dtypes": " ".join(map(hex, dtypes))}
    settings = [word for key, value in options.items() for word in ("--set", f"old.{key}={value}")]
    return ["--plugin", BUILD / "tests/compat/libold_rows.so", *settings]


def model(op, operands, attributes):
    built, inputs = graphs.single(
        op, [x if x is None else np.asarray(x) for x in operands], 29, **attributes
    )
    return built, {port.name: x for port, x in zip(built.graph.input, inputs, strict=True)}


def shown(built, inputs, *more):
    """The node's number of inputs, and the first value of each attribute."""
    with pytest.raises(cli.CommandError, match="shown: ") as caught:
        cli.run(built, inputs, "--device", "old", *more)
    return caught.value.stderr.split("shown: ")[1].strip()


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes", "expected"),
    [
        ("Relu", 6, [X], {}, "1"),
        ("Relu", 14, [BYTES], {}, "1"),
        ("ArgMax", 11, [X], {}, "1 axis=0 keepdims=1"),
        ("Softmax", 11, [X], {"axis": 1}, "1 axis=1"),
        ("ReduceMean", 13, [X, [1]], {}, "1 axes=1 keepdims=1"),
        ("ReduceMean", 13, [X], {}, "1 keepdims=1"),
        ("ReduceMean", 18, [X, [1]], {}, "2 keepdims=1 noop_with_empty_axes=0"),
        ("Split", 13, [X], {"num_outputs": 2, "outputs": "yz"}, "1 axis=0"),
        ("Pad", 18, [X, [1, 0, 0, 1]], {"mode": "edge"}, "2 mode=edge"),
        (
            "AveragePool",
            18,
            [IMAGE],
            {"kernel_shape": [2, 2], "dilations": [1, 1]},
            "1 auto_pad=NOTSET ceil_mode=0 count_include_pad=0 kernel_shape=2",
        ),
        ("GridSample", 18, [IMAGE, GRID], {}, "2 align_corners=0 mode=bilinear padding_mode=zeros"),
        ("DFT", 18, [floats(2, 3, 4, 1)], {}, "1 axis=-2 inverse=0 onesided=0"),
        ("DequantizeLinear", 13, [BYTES, ONE], {}, "2 axis=1"),
        ("DequantizeLinear", 21, [BYTES, ONE], {}, "2 axis=1 block_size=0"),
        ("Gemm", 21, [X, X.T], {}, "2 alpha=1 beta=1 transA=0 transB=0"),
        ("Attention", 23, [HEADS] * 3, {}, "3 is_causal=0 qk_matmul_output_mode=0 softcap=0"),
    ],
)
def test_a_node_is_shown_in_the_row_s_form(op, opset, operands, attributes, expected):
    assert shown(*model(op, operands, attributes), *flags(op, opset, [ANY, ANY])) == expected


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes", "obstacle"),
    [
        ("Relu", 13, [BYTES], {}, "f32, f64, f16, bf16 only"),
        ("Relu", 30, [X], {}, "this core ends at opset 29"),
        ("Gather", 9, [X, [-1]], {}, "form came with opset 11"),
        ("Gelu", 18, [X], {}, "form came with opset 20"),
        ("ArgMax", 11, [X], {"select_last_index": 1}, "select_last_index came with opset 12"),
        ("Softmax", 11, [X], {"axis": 0}, "came with opset 13"),
        ("ReduceMean", 13, [X, [1]], {"variable": 2}, "variable axes came with opset 18"),
        ("Split", 13, [floats(5)], {"num_outputs": 2, "outputs": "yz"}, "came with opset 18"),
        ("Pad", 13, [X, [1, 1], None, [0]], {}, "input 3 came with opset 18"),
        ("Pad", 18, [X, [1, 0, 0, 1]], {"mode": "wrap"}, "mode=wrap came with opset 19"),
        ("AveragePool", 18, [IMAGE], {"kernel_shape": [2, 2], "dilations": [1, 2]}, "dilations"),
        ("GroupNormalization", 18, [IMAGE, floats(2), floats(2)], {"num_groups": 1}, "opset 21"),
        ("Mod", 21, [X, X], {}, "came with opset 28"),
        ("Gemm", 21, [floats(2, 4, 6), X.T], {}, "came with opset 29"),
        ("Attention", 24, [HEADS] * 3, {"left_window_size": 1}, "left_window_size"),
    ],
)
def test_a_node_that_the_opset_cannot_express_goes_elsewhere(
    op, opset, operands, attributes, obstacle
):
    built, _ = model(op, operands, attributes)
    [node] = cli.plan(built, "--device", "old", *flags(op, opset))["nodes"]
    assert node["how"] == "rerouted" and obstacle in node["reason"]


@pytest.mark.parametrize("axis", [0, 1])
def test_an_old_kernel_computes_the_node(axis):
    built, inputs = model("ReduceMax", [X, [axis]], {"keepdims": 0})
    [y] = cli.run(built, inputs, "--device", "old", "--strict", *flags("ReduceMax", 13))
    np.testing.assert_array_equal(y, X.max(axis))


@pytest.mark.parametrize(("zero", "how"), [(np.int8(0), "native"), (np.uint8(0), "rerouted")])
def test_dtypes_are_for_the_opset_s_type_variables_also_in_a_target_file(tmp_path, zero, how):
    row = flags("QuantizeLinear", 13, [F32, I8])
    (tmp_path / "old.json").write_text(cli.backplane("ops", "old", "--json", *row).stdout)
    for device in (["--device", "old", *row], ["--target", tmp_path / "old.json"]):
        for attributes, expected in (({}, how), ({"saturate": 0}, "rerouted")):
            built, _ = model("QuantizeLinear", [X, ONE, zero], attributes)
            assert cli.plan(built, *device)["nodes"][0]["how"] == expected


def test_a_release_1_attention_kernel_keeps_raised_attention():
    built = graphs.parse("""g (float[1,2,4,4] q, float[1,2,4,4] k, bool[4,4] seen) => (y)
        <float lowest = {-1e9}> {
        scores = MatMul(q, k)  kept = Where(seen, scores, lowest)
        weights = Softmax(kept)  y = MatMul(weights, k)
    }""")
    nodes = cli.plan(built, "--device", "old", *flags("Attention", 29, [ANY] * 3))["nodes"]
    assert {(node["device"], node["ran_as"]) for node in nodes} == {("old:0", "Attention")}
