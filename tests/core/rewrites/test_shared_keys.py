"""Attention whose keys and values serve several beams, and what a plan says of near misses."""

import json

import backplane
import numpy as np
import pytest
from plugins.cpu.case import Case
from support import cli, graphs, library

SETUPS = [
    {"device": "cpu", "guard": "on"},
    {"device": "sim", "sim.devices": "1", "sim.ops": "MatMul"},
]


def name_batches(model, names):
    for port, name in zip(model.graph.input, names, strict=False):
        if name != "-":
            port.type.tensor_type.shape.dim[0].dim_param = name


def random_block(seed):
    case = Case()
    random = case.random = np.random.default_rng(seed)
    beams, queries = random.choice([1, 3, 3, 3]), random.choice([1, 4])
    rows, heads = random.choice([1, 1, 1, 3]), random.choice([2, 2, 1])
    by_token, repeats = random.random(2) < [0.5, 0.3]

    def operand(batch, heads, length):
        x = case.input(*((batch, length, heads, 8) if by_token else (batch, heads, length, 8)))
        x = case.op("Transpose", x, perm=[0, 2, 1, 3]) if by_token else x
        return case.op("Expand", x, case.store([beams, 1, 1, 1])) if repeats else x

    q, k, v = operand(beams, 2, queries), operand(rows, heads, 5), operand(rows, heads, 5)
    scores = case.op("MatMul", q, case.op("Transpose", k, perm=[0, 1, 3, 2]))
    shape = [*(random.choice([1, n]) for n in (3, 2, queries)), 5][random.integers(3) :]
    if (mask := random.choice(["none", "add", "where"])) == "add":
        scores = case.op("Add", scores, case.input(*shape))
    elif mask == "where":
        kept = case.input(*shape, dtype=bool)
        scores = case.op("Where", kept, scores, case.store(-1e38, np.float32))
    model = case.model(case.op("MatMul", case.op("Softmax", scores), v))
    name_batches(model, random.choice(["---", "n--", "nnn", "nmm", "nml", "nmmn"]))
    return model, case.inputs


def test_random_blocks_that_broadcast_keep_their_meaning():
    raised = 0
    for seed in range(120):
        model, inputs = random_block(seed)
        [expected] = library.run(model, inputs, device="reference", rewrite="off")
        for setup in SETUPS:
            [actual], plan = library.run_with_plan(model, inputs, **setup)
            raised += any(fusion["ops"] == "Attention" for fusion in plan["fusions"])
            np.testing.assert_allclose(actual, expected, 1e-3, 1e-4, err_msg=f"{seed} {setup}")
    assert raised > 80


DECODER = """g (float[n,2,1,8] x, float[n,2,p,8] keys, float[n,2,p,8] values,
    float[n,2,s,8] their_keys, float[n,2,s,8] their_values, float[n,1,1,s] mask) => (y, k, v) {
    k = Concat<axis = 2>(keys, x) v = Concat<axis = 2>(values, x)
    columns = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(x, columns) weights = Softmax(scores) own = MatMul(weights, v)
    their_columns = Transpose<perm = [0, 1, 3, 2]>(their_keys)
    cross = MatMul(own, their_columns) masked = Add(cross, mask)
    their_weights = Softmax(masked) y = MatMul(their_weights, their_values) }"""


@pytest.mark.parametrize("mask_rows", [1, 4])
def test_a_decoder_keeps_its_fused_attentions_when_beams_share_the_encoder(mask_rows):
    model = graphs.parse(DECODER)
    shapes = [(4, 2, 1, 8), *[(4, 2, 3, 8)] * 2, *[(1, 2, 50, 8)] * 2, (mask_rows, 1, 1, 50)]
    inputs = [graphs.floats(*shape) for shape in shapes]
    program = backplane.Runtime().compile(backplane.Model.parse(model.SerializeToString()), "cpu")
    context = backplane.Context(program)
    feed = {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}
    y = context.run(feed, trace=True)[0].numpy()
    np.testing.assert_allclose(y, graphs.run_peer(model, inputs)[0], atol=1e-5)
    assert "Raised: 2 Attention." in program.plan().report()
    rows = json.loads(context.profile().report("json"))["profile"]
    assert not any("[4, 2, 50, 8]" in shape for row in rows for shape in row["outputs"])


@pytest.mark.parametrize(
    ("middle", "flags", "reason"),
    [
        ("r = Relu(s) w = Softmax(r)", [], "Relu before its Softmax"),
        ("p = Softmax(s) w = Mul(p, q)", [], "Mul changes the weights after its Softmax"),
        ("w = Softmax<axis = 2>(s)", [], "not over the last axis"),
        ("r = Where(c, s, fill) w = Softmax(r)", [], "fills scores with -100"),
        (
            "w = Softmax(s)",
            ["--device", "sim", "--set", "sim.devices=1", "--set", "sim.ops=MatMul"],
            "sim does not implement Attention",
        ),
    ],
)
def test_a_plan_says_why_attention_is_not_one_kernel(tmp_path, middle, flags, reason):
    model = graphs.parse(
        "g (float[2,2,4,4] q, float[2,2,4,4] k, bool[4,4] c) => (y) <float fill = {-100}>"
        f"{{ s = MatMul(q, k) {middle} y = MatMul(w, k) }}"
    )
    (miss,) = cli.plan(model, *flags)["near_misses"]
    assert miss["op"] == "Attention"
    assert reason in miss["reason"]
    for form in ([], ["--nodes"]):
        assert (
            reason in cli.backplane("plan", cli.model_file(model, tmp_path), *flags, *form).stdout
        )


def test_a_plan_lists_what_it_fused_and_no_miss_where_there_is_no_pattern():
    case = Case()
    layer = case.op(
        "Add", case.op("MatMul", case.input(3, 4, 8), case.weight(8, 8)), case.weight(8)
    )
    plan = cli.plan(case.model(case.op("MatMul", case.op("Softmax", layer), case.weight(8, 8))))
    assert plan["fusions"] == [{"ops": "MatMul+Add", "device": "cpu:0", "how": "fused", "count": 1}]
    assert plan["near_misses"] == []
