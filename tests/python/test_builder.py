"""Models built in memory, a model's metadata, and a plan's nodes."""

import gc
import json
import weakref

import backplane
import numpy as np
import onnx
import pytest


def run(model, **inputs):
    return [t.numpy() for t in backplane.Runtime().compile(model, "cpu").run(inputs)]


def affine(weights):
    builder = backplane.Builder(18)
    builder.add_input("x", "f32", ["rows", len(weights)])
    builder.add_node("Softmax", ["product"], ["y"], {"axis": 1})
    builder.add_node("MatMul", ["x", "w"], ["product"], name="project")
    builder.add_constant("w", weights)
    builder.add_output("y")
    return builder


def test_a_built_model_runs_with_its_nodes_in_any_order():
    weights = np.arange(12, dtype="f").reshape(4, 3) / 9
    model = affine(weights).finish()
    assert model.inputs[0].shape == ("rows", 4)
    x = np.linspace(-1, 1, 20, dtype="f").reshape(5, 4)
    powers = np.exp(x @ weights)
    np.testing.assert_allclose(run(model, x=x)[0], powers / powers.sum(1, keepdims=True), 1e-5)


def test_a_model_borrows_its_weights_until_it_is_released():
    weights = np.ones((100, 100), "f")
    alive = weakref.ref(weights)
    model = affine(weights).finish()
    del weights
    gc.collect()
    assert alive() is not None
    del model
    gc.collect()
    assert alive() is None


def test_bodies_read_outer_values_and_outlive_their_builders():
    def branch(op):
        body = backplane.Builder(18)
        body.add_node(op, ["x"], ["z"])
        body.add_output("z")
        return body

    builder = backplane.Builder(18)
    builder.add_input("x", "f32", [None])
    builder.add_input("c", "bool", [])
    builder.add_node(
        "If", ["c"], ["y"], {"then_branch": branch("Neg"), "else_branch": branch("Abs")}
    )
    builder.add_output("y")
    gc.collect()
    model, x = builder.finish(), np.array([-1, 2], "f")
    assert run(model, x=x, c=np.array(True))[0].tolist() == [1, -2]
    assert run(model, x=x, c=np.array(False))[0].tolist() == [1, 2]


def test_a_graph_is_checked_as_a_file_is():
    builder = affine(np.ones((2, 2), "f"))
    with pytest.raises(ValueError, match="'op' is empty"):
        builder.add_node("", ["x"], ["other"])
    with pytest.raises(TypeError, match=r"shape\[1\]"):
        builder.add_input("other", "f32", [1, 2.5])
    assert len(builder.finish().inputs) == 1
    builder.add_node("Relu", ["missing"], ["other"])
    with pytest.raises(ValueError, match="nothing produces its input 'missing'"):
        builder.finish()
    with pytest.raises(ValueError, match="opset must be from 1"):
        backplane.Builder(1000)


def test_bodies_nest_no_deeper_than_in_a_file():
    inner = backplane.Builder(18)
    with pytest.raises(backplane.Error, match="over the limit of 64"):
        for _ in range(100):
            outer = backplane.Builder(18)
            outer.add_node("Loop", [], [], {"body": inner})
            inner = outer


def test_a_plans_nodes_are_those_of_its_json():
    plan = backplane.Runtime().plan(affine(np.ones((4, 3), "f")).finish(), {"device": "cpu"})
    listed = json.loads(plan.report("json"))["nodes"]
    assert [node.op for node in plan.nodes] == ["Softmax", "MatMul"]
    for node, entry in zip(plan.nodes, listed, strict=True):
        for field in ("name", "op", "device", "dtype", "how", "reason", "fused_into", "ran_as"):
            assert getattr(node, field) == (entry.get(field) or "")


def test_metadata_is_read_whole(tmp_path):
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1]) for n in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "main", [x], [y])
    graph.doc_string = "one node"
    proto = onnx.helper.make_model(
        graph, producer_name="me", producer_version="2", domain="org.example", model_version=7
    )
    proto.doc_string = "long " * 100_000
    properties = {"characters": "字\n" * 200_000, "empty": ""}
    onnx.helper.set_model_props(proto, properties)
    onnx.save(proto, tmp_path / "m.onnx")
    info = backplane.Model.load(tmp_path / "m.onnx").select(["y"]).info
    assert (info.producer, info.producer_version, info.domain) == ("me", "2", "org.example")
    assert (info.graph_name, info.graph_description, info.version) == ("main", "one node", 7)
    assert info.description == proto.doc_string
    assert info.properties == properties
