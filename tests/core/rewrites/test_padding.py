"""`padding=skip`: real positions keep their results, or else the model runs in full."""

import numpy as np
import pytest
from models import checks, peer, zoo
from support import library
from support.model_text import noise, parse

#: No padding, on the right, on the left, holes, nothing real, and a single position.
ROWS = ["1111111", "1110000", "0011111", "1011010", "0000000", "0001000"]
MASK = np.array([[int(digit) for digit in row] for row in ROWS])
SKIPPED = "padding=skip leaves out the positions where "
IN_FULL = "padding=skip has no effect, and the model runs in full: "
WEIGHTS = {
    "table": noise(20, 8),
    **{name: noise(8, 8, seed=i) / 3 for i, name in enumerate(["wq", "wk", "wv", "wo"])},
    "gain": noise(8),
    "places": noise(64, 8),
    "angles": noise(64, 2),
    "near": noise(1, 2, 64, 64),
    **{f"i{i}": np.array([i]) for i in range(4)},
    "axes12": np.array([1, 2]),
    "minus": np.array([-1]),
    "far": np.array([-99]),
    "axes13": np.array([1, 3]),
    "axes23": np.array([2, 3]),
    "zeros2": np.array([0, 0]),
    "by_head": np.array([0, 0, 2, 4]),
    "by_token": np.array([0, 0, 8]),
    "rows": np.array([-1, 8]),
    "first": np.array(0),
    "last": np.array(-1),
    "step": np.array(1),
    "one": np.float32(1),
    "low": np.float32(-1e4),
    "slight": np.float32(-3),
    "lowest": np.finfo(np.float32).min,
}
KEYS = "keys = Unsqueeze(mask, axes12) "
OFF = KEYS + "f = Cast<to=1>(keys) off = Sub(one, f) "
BOOLEAN = KEYS + "m = Cast<to=9>(keys)"
ADDED = OFF + "m = Mul(off, low)"
ATTEND = "a = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v, m)"
BY_HEAD = " ".join(
    f"{x}4 = Reshape({x}, by_head) {x}t = Transpose<perm=[0,2,1,3]>({x}4)" for x in "qkv"
)
MERGE = "at = Transpose<perm=[0,2,1,3]>(a4) a = Reshape(at, by_token)"
COLUMN = "mf = Cast<to=1>(mask) column = Unsqueeze(mf, i2) "


def encoder(mask=BOOLEAN, attend=ATTEND, head="y = Identity(h)", shape="B,L"):
    return parse(
        f"""(int64[{shape}] ids, int64[{shape}] mask) => (y) {{
          length = Shape<start=1>(ids)  words = Gather(table, ids)
          where = Slice(places, i0, length)  x = Add(words, where)
          q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  {mask}  {attend}
          o = MatMul(a, wo)  sum = Add(o, x)  h = LayerNormalization(sum, gain)  {head} }}""",
        **WEIGHTS,
    )


def tokens(mask):
    return np.random.default_rng(0).integers(1, 20, mask.shape)


def compare(model, masks, zeroed, **options):
    """Against the graph as written, on `reference`. Returns the plan."""
    feeds = [[tokens(mask), mask] for mask in masks]
    results, plan = library.run_each(model, feeds, **{"padding": "skip", "device": "cpu"} | options)
    whole, _ = library.run_each(model, feeds, device="reference", rewrite="off")
    for mask, (got,), (expected,) in zip(masks, results, whole, strict=True):
        expected = expected.copy()
        if zeroed:
            expected[mask == 0] = 0
        np.testing.assert_allclose(got, expected, atol=2e-5, strict=True)
    return plan


def notes_of(plan):
    return [note for note in plan["notes"] if "padding" in note]


def assert_skips(plan):
    assert [note[: len(SKIPPED)] for note in notes_of(plan)] == [SKIPPED]
    assert "RaggedAttention" in {node["ran_as"] for node in plan["nodes"]}


@pytest.mark.parametrize("name", [name for name in zoo.tiny_names() if "bert" in name])
def test_exported_encoders_keep_their_real_positions(name):
    batches = [zoo.inputs(name, *MASK.shape) | {"attention_mask": MASK}, zoo.inputs(name, 3, 40)]
    feeds = [list(batch.values()) for batch in batches]
    options = {"padding": "skip", "device": "cpu", "strict": "on", "guard": "on"}
    results, plan = library.run_each(zoo.path(name), feeds, **options)
    assert_skips(plan)
    file = zoo.path(name)
    session = peer.session(peer.with_unsigned_weights(file) if name.endswith("int8") else file)
    for batch, (got,) in zip(batches, results, strict=True):
        real = batch["attention_mask"] != 0
        expected = session.run(None, batch)[0]
        assert peer.relative_error([got[real]], [expected[real]]) < checks.tolerance(name)
        assert not got[~real].any()


@pytest.mark.parametrize("name", ["tiny-bert-sdpa-traced", "tiny-bert-eager-dynamo"])
@pytest.mark.parametrize("shape", [(1, 7), (2, 2), (3, 30)])
def test_fixed_dimensions_are_skipped_too(name, shape):
    batch = zoo.inputs(name, *shape)
    batch["attention_mask"][:, 0] = 0
    fixed = {"dim.batch": str(shape[0]), "dim.length": str(shape[1])}
    (got,), plan = library.run_with_plan(zoo.path(name), [*batch.values()], padding="skip", **fixed)
    assert_skips(plan)
    expected = peer.session(zoo.path(name)).run(None, batch)[0]
    np.testing.assert_allclose(got, expected * batch["attention_mask"][..., None], atol=2e-5)


RELATIVE = "both = Concat<axis=0>(length, length) bias = Slice(near, zeros2, both, axes23) "
ROTATE = (
    "n = Squeeze(length) count = Range(first, n, step) size = Shape(ids) at2 = Expand(count, size) "
    "qr = RotaryEmbedding(qt, angles, angles, at2) kr = RotaryEmbedding(kt, angles, angles, at2)"
)
FORMS = {
    "boolean": {},
    "added": {"mask": ADDED},
    "lowest": {"mask": OFF + "m = Mul(off, lowest)"},
    "relative": {"mask": RELATIVE + OFF + "hide = Mul(off, low) m = Add(bias, hide)"},
    "rotary": {"attend": f"{BY_HEAD} {ROTATE} a4 = Attention(qr, kr, vt, m) {MERGE}"},
    "filled": {
        "mask": KEYS + "m = Equal(keys, first)",
        "attend": f"""{BY_HEAD} kk = Transpose<perm=[0,1,3,2]>(kt) s = MatMul(qt, kk)
          t = Where(m, lowest, s) p = Softmax(t) a4 = MatMul(p, vt) {MERGE}""",
    },
    "flat": {
        "head": "f2 = Reshape(h, rows) g = Gemm(f2, wq, gain) all = Shape(h) y = Reshape(g, all)"
    },
    "logits": {"head": "part = Slice(h, i1, i2, i2) y = Squeeze(part, i2)"},
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("form", FORMS)
def test_any_mask_is_right_in_each_form(form, device):
    holes = (np.random.default_rng(1).random((1, 60)) < 0.9).astype(np.int64)
    late = (np.arange(60)[None] > 4).astype(np.int64)
    masks = [MASK, MASK[:1], MASK[4:5], MASK[:, :1], holes, late]
    assert_skips(
        compare(encoder(**FORMS[form]), masks, True, device=device, guard="on", threads="3")
    )


def test_empty_batches_and_lengths_run():
    compare(encoder(), [MASK[:0], MASK[:, :0]], True)


def test_a_mask_of_other_numbers_means_what_the_file_says():
    odd = np.array([[1, 2, 0, 1], [-1, 0, -1, 0], [1, -1, 0, 0]])
    model = encoder(ADDED)
    (got,) = library.run(model, [tokens(odd), odd], padding="skip")
    (expected,) = library.run(model, [tokens(odd), odd])
    np.testing.assert_allclose(got, expected * (odd != 0)[..., None], atol=2e-5)


HEADS = {
    "first": "p = Gather<axis=1>(h, first) y = MatMul(p, wq)",
    "last": "y = Gather<axis=1>(h, last)",
    "sum": COLUMN + "kept = Mul(h, column) y = ReduceSum(kept, i1)",
    "max": COLUMN + "c = Cast<to=9>(column) kept = Where(c, h, low) y = ReduceMax(kept, i1)",
    "product": "mf = Cast<to=1>(mask) row = Unsqueeze(mf, i1) y = MatMul(row, h)",
    "cross": """ids2 = Add(ids, step) q2 = Gather(places, ids2)
      y = Attention<q_num_heads=2, kv_num_heads=2>(q2, h, h, m)""",
}


@pytest.mark.parametrize("head", HEADS)
def test_pooled_results_are_those_of_the_full_run_for_every_row(head):
    model = encoder(OFF + "m = Mul(off, lowest)", head=HEADS[head])
    assert_skips(compare(model, [MASK], False))


def test_tokens_that_are_compared_with_zero_serve_as_the_mask():
    ids = tokens(MASK) * MASK
    model = encoder("keys = Unsqueeze(ids, axes12) m = Greater(keys, first)")
    (got,), plan = library.run_with_plan(model, [ids, MASK], padding="skip")
    assert notes_of(plan) == [SKIPPED + "'ids' is 0"]
    np.testing.assert_allclose(got, library.run(model, [ids, MASK])[0] * MASK[..., None], atol=2e-5)


@pytest.mark.parametrize("form", ["added", "rotary"])
def test_a_device_without_ragged_attention_packs_the_rest(form):
    options = {"device": "sim", "sim.devices": "1", "sim.ops": "MatMul,Attention"}
    plan = compare(encoder(**FORMS[form]), [MASK], True, **options)
    assert "but for attention" in notes_of(plan)[0]
    assert checks.devices_of(plan, "MatMul", "Attention") == {"sim:0"}


UNMASKED = "'a' (Attention) is not self-attention whose keys are shown to be masked"
MIXES = "may carry values from padded positions"
SECOND = "y = Attention<q_num_heads=2, kv_num_heads=2>(h, h, h)"
REVERSED = "back = Slice(mask, minus, far, i1, minus) keys = Unsqueeze(back, axes12) "


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"mask": OFF + "m = Mul(off, slight)"}, UNMASKED),
        ({"mask": OFF + "m = Mul(f, low)"}, UNMASKED),
        ({"mask": REVERSED + "m = Cast<to=9>(keys)"}, UNMASKED),
        ({"mask": "n = Unsqueeze(mask, axes13) b = Cast<to=9>(n) m = Expand(b, length)"}, UNMASKED),
        ({"mask": "n = Transpose(mask) " + BOOLEAN.replace("mask", "n"), "shape": "6,6"}, UNMASKED),
        ({"attend": "a = Add(q, k)"}, "no attention was recognised"),
        ({"head": "y = ReduceMean(h, i1)"}, f"'y' (ReduceMean) {MIXES}"),
        ({"head": "y = Softmax<axis=1>(h)"}, MIXES),
        ({"head": "y = LayerNormalization<axis=1>(h, gain)"}, MIXES),
        ({"head": "y = CumSum(h, step)"}, MIXES),
        ({"head": "y = Slice(h, minus, far, i1, minus)"}, MIXES),
        ({"head": COLUMN + "c = Add(column, one) k2 = Mul(h, c) y = ReduceSum(k2, i1)"}, MIXES),
        ({"head": "t = Transpose<perm=[0,2,1]>(h) y = MatMul(t, h)"}, MIXES),
        ({"head": SECOND}, "'y' (Attention) may attend to padded positions"),
    ],
)
def test_without_a_proof_the_model_runs_in_full_and_the_report_says_why(changes, why):
    (note,) = notes_of(compare(encoder(**changes), [MASK[:, :6].copy()], False))
    assert note.startswith(IN_FULL)
    assert why in note


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("offsets", "positions", "message"),
    [
        ([0, 2, 4], [0, 1, 0], "offsets must rise"),
        ([0, 4, 3], [0, 1, 2], "offsets must rise"),
        ([1, 2, 3], [0, 1, 0], "offsets must rise"),
        ([0, 2, 3], [1, 1, 0], "position"),
        ([0, 2, 3], [0, 1, -1], "position"),
        ([0, 2, 3], [0, 4, 0], "position"),
    ],
)
def test_ragged_attention_refuses_offsets_and_positions_that_do_not_fit(
    device, offsets, positions, message
):
    model = parse(
        """(float[1,1,3,4] x, int64[3] o, int64[3] p, bool[1,4] m) => (y) {
          y = backplane.RaggedAttention(x, x, x, o, p, m) }"""
    )
    model.opset_import.add(domain="backplane", version=1)
    inputs = [noise(1, 1, 3, 4), np.array(offsets), np.array(positions), np.ones((1, 4), bool)]
    with pytest.raises(library.StatusError, match=message):
        library.run(model, inputs, device=device)
