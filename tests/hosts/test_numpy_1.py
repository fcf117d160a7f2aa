"""NumPy 1, whose DLPack has no read-only flag. The packages of ./dev test --serve have it."""

import backplane.ort as ort
import numpy as np
import pytest
from support import graphs

pytestmark = pytest.mark.serve


def test_a_read_only_input_gives_an_output_that_can_be_edited_and_fed():
    assert np.__version__.startswith("1.")
    model = graphs.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    session = ort.InferenceSession(model.SerializeToString())
    (y,) = session.run(None, {"x": np.broadcast_to(np.float32(3), [2])})
    y[0] = 1
    assert session.run(None, {"x": y})[0].tolist() == [-1, 3]
