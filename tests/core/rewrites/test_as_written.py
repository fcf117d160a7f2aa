"""`rewrite=off` runs each node of the file as it stands."""

import numpy as np
import pytest
from support import graphs, library


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_nothing_is_raised_merged_or_fused(device):
    model = graphs.parse("""g (float[n, 3] x, float[3, 3] w) => (y) <double three = {3}> {
        like = CastLike(three, x)
        product = MatMul(x, w)
        shifted = Add(product, like)
        gate = HardSigmoid <alpha = 0.16666667> (shifted)
        first = Mul(shifted, gate)
        again = Mul(shifted, gate)
        y = Add(first, again)
    }""")
    x, w = graphs.floats(2, 3), graphs.floats(3, 3)
    (y,), plan = library.run_with_plan(model, [x, w], device=device, rewrite="off")
    shifted = x @ w + 3
    np.testing.assert_allclose(y, 2 * shifted * np.clip(shifted / 6 + 0.5, 0, 1), 1e-5, 1e-6)
    for node in plan["nodes"][1:]:
        assert (node["ran_as"], node["fused_into"]) == (node["op"], "")
