"""An index that comes from data is checked, and the error names it and its range."""

import numpy as np
import pytest
from plugins.reference.one_node import OneNode
from support import cli


def ones(*shape):
    return np.ones(shape, np.float32)


HUGE = 2**62
TABLE = ones(4, 3)
IMAGE = ones(1, 1, 2, 2)
CASES = [
    (OneNode("Gather", [TABLE, [0, 4]]), "index 4 is out of range [-4, 3]"),
    (OneNode("Gather", [TABLE, [-HUGE]]), f"index {-HUGE} is out of range [-4, 3]"),
    (OneNode("GatherElements", [TABLE, [[3]]], axis=1), "index 3 is out of range [-3, 2]"),
    (OneNode("GatherND", [TABLE, [[1, -4]]]), "index -4 is out of range [-3, 2]"),
    (OneNode("ScatterElements", [TABLE, [[9]], ones(1, 1)]), "index 9 is out of range [-4, 3]"),
    (OneNode("ScatterND", [TABLE, [[4]], ones(1, 3)]), "index 4 is out of range [-4, 3]"),
    (
        OneNode("TensorScatter", [ones(1, 4, 3), ones(1, 2, 3), [3]], opset=24),
        "write index 3 is out of range [0, 2]",
    ),
    (OneNode("ReverseSequence", [TABLE, [1, 5, 1]]), "length 5 is out of range [0, 4]"),
    (
        OneNode("EmbeddingBag", [TABLE, [0, 4], [0, 2]], domain="backplane"),
        "index 4 is out of range [0, 3]",
    ),
    (
        OneNode("EmbeddingBag", [TABLE, [0, 1], [0, 2, 1]], domain="backplane"),
        "offset 1 is out of range [2, 2]",
    ),
    (
        OneNode("MaxUnpool", [IMAGE, [[[[0, 1], [2, 9]]]]], kernel_shape=[2, 2]),
        "index 9 is out of range [0, 8]",
    ),
    (OneNode("RoiAlign", [IMAGE, ones(1, 4), [1]]), "batch index 1 is out of range [0, 0]"),
    (OneNode("RoiAlign", [IMAGE, np.float32([[0, 0, 1e9, 1e9]]), [0]]), "number of samples"),
    (
        OneNode("MaxRoiPool", [IMAGE, ones(1, 5)], pooled_shape=[1, 1]),
        "batch index 1 is out of range [0, 0]",
    ),
    (
        OneNode("NegativeLogLikelihoodLoss", [TABLE, [0, 1, 2, 3]]),
        "target 3 is out of range [0, 2]",
    ),
    (
        OneNode("RNN", [ones(2, 1, 1), ones(1, 1, 1), ones(1, 1, 1), None, np.int32([3])]),
        "length 3 is out of range [0, 2]",
    ),
    (
        OneNode("RotaryEmbedding", [ones(1, 1, 1, 6), TABLE, TABLE, [[4]]], opset=23),
        "position 4 is out of range [0, 3]",
    ),
    (
        OneNode("Attention", [IMAGE, IMAGE, IMAGE, None, None, None, [3]], opset=24),
        "nonpad_kv_seqlen 3 is out of range [0, 2]",
    ),
    (
        OneNode("GroupedMatMul", [ones(1, 4), ones(2, 4, 3), [[-1]]], opset=29),
        "group -1 is out of range [0, 1]",
    ),
]


@pytest.mark.parametrize(("node", "message"), CASES, ids=[n.model.graph.name for n, _ in CASES])
def test_a_bad_index_is_named(node, message):
    with pytest.raises(cli.CommandError) as failure:
        node.run()
    assert failure.value.returncode == 1
    assert message in failure.value.stderr


@pytest.mark.parametrize(("padding", "expected"), [("zeros", 0), ("border", 1)])
def test_a_far_coordinate_is_padding(padding, expected):
    grid = np.float32([[[[1e30, 0], [0, -np.inf]]]])
    node = OneNode("GridSample", [IMAGE, grid], padding_mode=padding)
    node.assert_gives(expected * ones(1, 1, 1, 2))
