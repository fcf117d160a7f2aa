"""A model with other outputs, and what the command line says of a model."""

import backplane
import numpy as np
import pytest
from support import cli, graphs

MODEL = """g (float[n] a, float[n] b, float[n] c, float[1] gain) => (float[n] y)
    <float[1] gain = {2}> { p = Neg(a) q = Mul(c, gain) y = Sum(p, b, q) }"""
A, B, C = (np.array([value], np.float32) for value in (1, 10, 100))


def load():
    return backplane.Model.parse(graphs.parse(MODEL).SerializeToString())


def test_a_selection_lists_only_the_inputs_that_it_needs():
    def names(model):
        return [port.name for port in model.inputs]

    assert names(load().select(["q"])) == ["c"]
    assert names(load().select(["b", "p"])) == ["a", "b"]
    assert names(load().select(["q"]).select(["y"])) == ["a", "b", "c"]


def test_a_dropped_input_may_still_be_fed_or_bound():
    program = backplane.Runtime().compile(load().select(["q"]))
    assert program.run({"c": C})[0].numpy() == 200
    assert program.run({"a": A, "b": B, "c": C})[0].numpy() == 200
    context = backplane.Context(program)
    context.bind("a", A)
    assert context.run({"b": B, "c": C, "gain": B})[0].numpy() == 1000
    with pytest.raises(backplane.Error, match="no input 'd'"):
        program.run({"c": C, "d": A})


def test_info_shows_metadata_and_ports(tmp_path):
    model = graphs.parse(MODEL)
    model.producer_name, model.producer_version, model.model_version = "maker", "2.1", 7
    model.metadata_props.add(key="labels", value="cat,dog")
    file = cli.model_file(model, tmp_path)
    info = cli.backplane_json("info", file)
    assert (info["producer"], info["producer_version"], info["version"]) == ("maker", "2.1", 7)
    assert info["properties"] == [{"key": "labels", "value": "cat,dog"}]
    assert info["outputs"] == [{"name": "y", "dtype": "f32", "shape": [-1], "dim_names": ["n"]}]
    lines = [line.split() for line in cli.backplane("info", file).stdout.splitlines()]
    assert ["metadata", "labels", "cat,dog"] in lines
    assert ["optional", "input", "gain", "f32[1]"] in lines
