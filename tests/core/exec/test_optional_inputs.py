"""Inputs that have a default, and inputs that are declared scalars but are not."""

import itertools

import backplane as bp
import numpy as np
import pytest
from support.graphs import parse

AFFINE = """g (float[n] gain, float[n] x, float[1] shift) => (y)
    <float[2] gain = {2, 3}, float[1] shift = {10}> {
    negated = Neg(gain)  scaled = Mul(x, negated)  y = Add(scaled, shift)
}"""
X = np.float32([1, 2])


def compiled(text, device="auto"):
    model = bp.Model.parse(parse(text).SerializeToString())
    return bp.Runtime({"sim.devices": 1, "threads": 1}).compile(model, device)


@pytest.mark.parametrize("device", ["auto", "reference", "sim"])
def test_any_set_of_defaults_can_be_replaced_for_one_run(device):
    program = compiled(AFFINE, device)
    assert [port.name for port in program.model.inputs] == ["x"]
    choices = [{}, {"gain": np.float32([5, 7])}, {"gain": np.float32([4])}]
    for gain, shift in [*itertools.product(choices, [{}, {"shift": np.float32([-1])}])] * 2:
        expected = shift.get("shift", 10) - X * gain.get("gain", [2, 3])
        assert program.run({**shift, "x": X, **gain})[0].numpy().tolist() == expected.tolist()


def test_a_default_is_folded_while_it_is_not_fed():
    program = compiled(AFFINE)
    for more, folded in ({"gain": X}, False), ({}, True), ({"shift": X[:1]}, True):
        program.run({"x": X} | more)
        assert ("folded" in program.plan().report()) == folded


def test_a_replacement_must_fit_the_declaration():
    with pytest.raises(bp.Error, match="input 'shift' has the wrong shape"):
        compiled(AFFINE).run({"x": X, "shift": X})


def test_carried_state_starts_from_its_default():
    text = """g (float[1] x, float[1] sum) => (next, y) <float[1] sum = {100}> {
        next = Add(sum, x)  y = Neg(next)
    }"""
    context = bp.Context(compiled(text))
    context.carry("next", "sum")
    assert [context.run({"x": X[:1]})[1].numpy()[0] for _ in range(3)] == [-101, -102, -103]


def test_an_input_that_is_declared_a_scalar_takes_any_shape():
    program = compiled("g (float a, float[2] b) => (y, s) { y = Add(a, b)  s = Shape(a) }")
    for shape in (), (1,), (3, 2), (3, 1), ():
        a = np.ones(shape, np.float32)
        y, extents = program.run({"a": a, "b": X})
        assert (y.numpy().tolist(), extents.numpy().tolist()) == ((a + X).tolist(), list(shape))
    with pytest.raises(bp.Error, match=r"'a' is declared a scalar, but has the shape \[3\]"):
        program.run({"a": np.ones(3, np.float32), "b": X})
