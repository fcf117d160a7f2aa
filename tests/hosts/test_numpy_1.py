"""NumPy 1, whose DLPack has no read-only flag. The packages of ./dev test --serve have it."""

import backplane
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


def test_the_extension_keeps_the_read_only_flag_both_ways():
    frozen = np.array([1, 2], np.float32)
    frozen.flags.writeable = False
    model = graphs.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    program = backplane.Runtime().compile(backplane.Model.parse(model))
    (y,) = program.run({"x": frozen})
    y.numpy()[0] = 5
    assert np.asarray(y).tolist() == [5, -2]
    assert not backplane.from_dlpack(frozen).numpy().flags.writeable
    with pytest.raises(backplane.Error, match="read-only"):
        program.run({"x": y}, outputs=[frozen])
