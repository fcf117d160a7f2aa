"""Seeded graphs around the patterns that are rewritten give the same results as ONNX Runtime."""

import numpy as np
import pytest
from core.rewrites.random_graphs import SEEDS, Attention, Convolutions, Draw, Formulas
from models import peer
from support import library


def compare(net, outputs):
    """Returns the plan on cpu."""
    model = net.model(*outputs)
    feeds = {port.name: x for port, x in zip(net.graph.input, net.inputs, strict=True)}
    expected = peer.session(model.SerializeToString()).run(None, feeds)
    for device in ("reference", "cpu"):
        actual, plan = library.run_with_plan(model, net.inputs, device=device, guard="on")
        assert peer.relative_error(actual, expected) < 1e-4, device
    return plan


def test_attention_blocks_keep_their_results():
    raised = 0
    for seed in SEEDS:
        print("seed", seed)
        block = Attention(seed)
        plan = compare(block, block.build())
        raised += any(node["ran_as"] == "Attention" for node in plan["nodes"])
    assert raised > len(SEEDS) / 2


def test_a_row_that_two_masks_hide_between_them_keeps_its_weights():
    net = Draw(0)
    scores = net.op("MatMul", net.input(1, 2, 3), net.input(1, 3, 2))
    biased = net.op("Add", scores, net.number([0, -1e9]))
    masked = net.op("Where", net.store([True, False], bool), net.number(-1e9), biased)
    compare(net, [net.op("MatMul", net.op("Softmax", masked), net.input(1, 2, 3))])


def test_folding_and_channels_last_keep_the_results_of_convolutions():
    for seed in SEEDS:
        print("seed", seed)
        net = Convolutions(seed)
        compare(net, net.build())


@pytest.mark.parametrize("index", [0, -1])
def test_picking_a_row_early_keeps_the_result(index):
    net = Draw(0)
    x = net.op("Add", net.input(3, 3, 3), net.weight(3, 3))
    normed = net.op("LayerNormalization", x, net.weight(3), net.weight(3))
    y = net.op("Add", net.op("MatMul", normed, net.weight(3, 3)), x)
    compare(net, [net.op("Gather", y, net.store(index, np.int64), axis=1)])


def test_formulas_keep_their_results():
    ops = set()
    for seed in SEEDS:
        print("seed", seed)
        net = Formulas(seed)
        ops |= {node["ran_as"] for node in compare(net, net.build())["nodes"]}
    assert ops >= {"Gelu", "GroupNormalization", "HardSwish", "RotaryEmbedding"}
