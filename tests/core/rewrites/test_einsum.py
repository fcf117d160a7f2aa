"""A device without Einsum runs it as matrix products, and gets what NumPy gets."""

import numpy as np
import pytest
from support import graphs, library


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqhd,bkhd->bhqk", [(2, 3, 2, 4), (2, 5, 2, 4)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 1, 6, 5)]),
        ("abc,cde->abde", [(2, 3, 4), (4, 2, 3)]),
        ("abcd, cde -> abe", [(2, 3, 4, 2), (4, 2, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (3, 4, 2)]),
        ("a...c,c->...a", [(2, 3, 4, 5), (5,)]),
        ("abc,bcd->ad", [(2, 1, 3), (3, 1, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ab,cd,b->ca", [(2, 3), (4, 5), (3,)]),
        ("Ba,aA", [(2, 3), (3, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("bi,bi->b", [(2, 3), (2, 3)]),
        ("ij,->ji", [(2, 3), ()]),
        ("ijk->ki", [(2, 3, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum_is_taken_apart(equation, shapes, free):
    operands = [graphs.floats(*shape) + np.float32(i) for i, shape in enumerate(shapes)]
    model, inputs = graphs.single("Einsum", operands, variable=len(shapes), equation=equation)
    for port in model.graph.input if free else ():
        for dimension in port.type.tensor_type.shape.dim:
            dimension.Clear()
    (got,), plan = library.run_with_plan(model, inputs, device="cpu")
    assert plan["nodes"][0]["device"] == "cpu:0"
    assert plan["nodes"][0]["ran_as"] != "Einsum"
    np.testing.assert_allclose(got, np.einsum(equation, *inputs), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("shape", "scores", "result"),
    [
        ((2, 5, 3, 4), '"aecd,abcd->acbe"> (k, q)', '"acbe,aecd->abcd"> (w, v)'),
        ((2, 3, 5, 4), '"bhid,bhjd->bhij"> (q, k)', '"bhij,bhjd->bhid"> (w, v)'),
        ((2, 5, 4), '"bid,bjd->bij"> (q, k)', '"bjd,bij->bid"> (v, w)'),
    ],
)
def test_attention_written_with_einsum_is_raised(shape, scores, result):
    ports = ", ".join(f"float[n, {str(shape[1:])[1:-1]}] {name}" for name in "qkv")
    model = graphs.parse(f"""g ({ports}) => (y) {{
        s = Einsum <equation = {scores}
        w = Softmax(s)
        y = Einsum <equation = {result}
    }}""")
    inputs = [np.cos(graphs.floats(*shape) * i) for i in (1, 2, 3)]
    graphs.assert_matches_peer(model, inputs)
    plan = library.run_with_plan(model, inputs, device="cpu")[1]
    assert {node["ran_as"] for node in plan["nodes"]} == {"Attention"}
