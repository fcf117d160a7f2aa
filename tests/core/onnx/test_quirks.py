"""Files that break the standard in the ways that exporters do give what ONNX Runtime gives."""

import numpy as np
import pytest
from support.graphs import assert_matches_peer, floats, parse, single

IMAGE = floats(1, 2, 5, 6)


def backwards(end, dtype):
    return [floats(5, 3), *(np.array(x, dtype) for x in ([3, 1], [end, end], [0, 1], [-1, 1]))]


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes"),
    [
        ("STFT", 17, [floats(2, 32), np.array(4), floats(8)], {}),
        ("Conv", 8, [IMAGE, floats(3, 2, 3, 3)], {"auto_pad": "", "pads": [1, 0, 1, 0]}),
        ("Slice", 13, backwards(2**63 - 1, np.int64), {}),
        ("Slice", 13, backwards(2**31 - 1, np.int32), {}),
        ("Einsum", 13, [floats(2, 3), floats(3)], {"equation": "ij , j - > i"}),
        ("RoiAlign", 16, [IMAGE, np.float32([[0, 0, 2, 2]]), np.array([0])], {"mode": "AVG"}),
        ("Affine", 8, [IMAGE], {"alpha": 2.0, "beta": -1.0}),
        ("ImageScaler", 8, [IMAGE], {"scale": 0.5, "bias": [1.0, 3.0]}),
    ],
)
def test_a_node_is_read_as_it_was_meant(op, opset, operands, attributes):
    assert_matches_peer(*single(op, operands, opset, **attributes))


def test_a_loop_without_a_condition_input_stops_when_its_body_says_so():
    model = parse("""g (int64 n, float[2] x) => (y) <int64 one = {1}> {
        y = Loop <body = b (int64 i, bool go, float[2] v) => (bool again, float[2] twice) {
            again = Less(i, one)
            twice = Add(v, v)
        }> (n, "", x)
    }""")
    assert_matches_peer(model, [np.array(5), floats(2)])
