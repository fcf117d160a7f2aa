"""A raised Attention against the graph as it is written, on values that are not ordinary."""

import os

import numpy as np
import onnx
import pytest
from plugins.cpu.case import Case
from support import library

CASES = int(os.environ.get("BACKPLANE_RANDOM_CASES", "150"))
LOWEST = float(np.finfo(np.float32).min)
SETUPS = [
    {"device": "cpu", "guard": "on"},
    {"device": "reference"},
    {"device": "sim", "sim.devices": "1", "sim.ops": "MatMul"},
]


def spoil(random, array):
    for _ in range(random.choice([0, 0, 1, 2])):
        array.flat[random.integers(array.size)] = random.choice([np.nan, np.inf, -np.inf, 1e12])
    return array


def random_block(seed):
    case = Case()
    random = case.random = np.random.default_rng(seed)
    queries, keys = random.choice([1, 3, 29]), random.choice([1, 6, 37])
    shapes = [(2, 2, queries, 8), (2, 2, 8, keys), (2, 2, keys, 8)]
    q, k, v = (case.feed(spoil(random, case.data(shape))) for shape in shapes)

    def mask(dtype):
        values = case.data([random.choice([1, n]) for n in (2, 2, queries, keys)], dtype)
        values[..., 0, :] *= random.random() < 0.5
        return values

    def number(*choices):
        return case.store(random.choice(choices), np.float32)

    scores = case.op("MatMul", q, k)
    for step in random.choice(["scale", "add", "hide", "keep", "mask"], random.integers(4)):
        if step == "scale":
            scores = case.op("Mul", scores, number(0.25, 0.5))
        elif step == "add":
            scores = case.op("Add", scores, case.feed(spoil(random, mask(np.float32))))
        elif step == "mask":
            bias = case.op("Where", case.feed(mask(bool)), number(0), number(-np.inf, LOWEST))
            scores = case.op("Add", scores, bias)
        else:
            sides = [scores, number(-np.inf, LOWEST, -1e9)]
            scores = case.op("Where", case.feed(mask(bool)), *sides[:: 1 if step == "keep" else -1])
    weights = case.op("Softmax", scores)
    if random.random() < 0.5:
        weights = case.op("Where", case.op("IsNaN", weights), number(0), weights)
    return case.model(case.op("MatMul", weights, v)), case.inputs


def is_raised(plan):
    return any(node["ran_as"] == "Attention" for node in plan["nodes"])


def test_random_blocks_keep_their_meaning():
    raised = 0
    for seed in range(CASES):
        model, inputs = random_block(seed)
        [expected] = library.run(model, inputs, device="reference", rewrite="off")
        for setup in SETUPS:
            [actual], plan = library.run_with_plan(model, inputs, **setup)
            raised += setup["device"] == "cpu" and is_raised(plan)
            np.testing.assert_allclose(actual, expected, 1e-3, 1e-4, err_msg=f"{seed} {setup}")
    assert raised > CASES * 0.7


@pytest.mark.parametrize("setup", SETUPS)
def test_a_finite_f32_fill_stays_finite_in_an_f16_block(setup):
    case = Case()
    q, k, v = (case.input(1, 2, 6, 6, dtype=np.float16) for _ in range(3))
    scores = case.op("Cast", case.op("MatMul", q, k), to=onnx.TensorProto.FLOAT)
    hidden = case.feed(np.zeros((6, 6), bool))
    weights = case.op("Softmax", case.op("Where", hidden, scores, case.store(LOWEST, np.float32)))
    y = case.op("MatMul", case.op("Cast", weights, to=onnx.TensorProto.FLOAT16), v)
    [actual], _ = library.run_with_plan(case.model(y), case.inputs, **setup)
    np.testing.assert_allclose(actual[:, :, 0], case.inputs[2].mean(2), atol=2e-3)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_weights_that_broadcast_against_the_values_are_not_paired_head_by_head():
    case = Case()
    q, k, v = (case.input(3, 4, 4) for _ in range(3))
    weights = case.op("Unsqueeze", case.op("Softmax", case.op("MatMul", q, k)), case.store([0]))
    y = case.op("MatMul", weights, case.op("Unsqueeze", v, case.store([1])))
    [actual] = library.run(case.model(y), case.inputs)
    q, k, v = case.inputs
    np.testing.assert_allclose(actual, softmax(q @ k)[None] @ v[:, None], atol=1e-5)


def test_a_mask_with_more_rows_in_its_batch_than_the_scores_is_broadcast():
    case = Case()
    q, k, v = (case.input(1, 2, 4, 4) for _ in range(3))
    scores = case.op("Add", case.op("MatMul", q, k), case.input(3, 1, 1, 4))
    model = case.model(case.op("MatMul", case.op("Softmax", scores), v))
    for port, name in zip(model.graph.input, "nnnm", strict=True):
        port.type.tensor_type.shape.dim[0].dim_param = name
    [actual] = library.run(model, case.inputs)
    q, k, v, mask = case.inputs
    np.testing.assert_allclose(actual, softmax(q @ k + mask) @ v, atol=1e-5)
