"""Attention and RotaryEmbedding."""

import numpy as np
import pytest
from plugins.cpu.case import BF16, Case, has_bf16
from support import library

#: Queries, keys, and the sizes of a key and a value: decoding, and the edges of blocks and panels.
SIZES = [(1, 70, 64, 64), (2, 9, 6, 83), (7, 7, 2, 1), (53, 131, 32, 70), (100, 17, 22, 16)]


def operands(case, size, heads=(4, 4), joined=False, batch=2, dtype=np.float32):
    queries, keys, key_size, value_size = size
    shapes = [
        (heads[0], queries, key_size),
        (heads[1], keys, key_size),
        (heads[1], keys, value_size),
    ]
    return [
        case.input(
            batch, *((length, count * width) if joined else (count, length, width)), dtype=dtype
        )
        for count, length, width in shapes
    ]


@pytest.mark.parametrize("size", [*SIZES, (6, 5, 7, 3)])
@pytest.mark.parametrize("heads", [(1, 1), (4, 2), (3, 1)])
@pytest.mark.parametrize("causal", [0, 1])
def test_heads_are_read_where_they_lie_in_both_forms(size, heads, causal):
    case = Case()
    counts = {"q_num_heads": heads[0], "kv_num_heads": heads[1]}
    apart = case.op("Attention", *operands(case, size, heads, batch=1), is_causal=causal)
    joined = case.op("Attention", *operands(case, size, heads, True), is_causal=causal, **counts)
    case.check(apart, joined, in_kernels=2)


@pytest.mark.parametrize("dtype", [bool, np.float32])
@pytest.mark.parametrize("queries", [1, 50])
@pytest.mark.parametrize("form", ["bhqk", "b11k", "1h1k", "hqk", "qk", "k", "b1q1", "qs"])
def test_masks_broadcast_in_any_dimension(form, queries, dtype):
    case = Case()
    extents = {"b": 2, "h": 4, "q": queries, "k": 37, "s": 20, "1": 1}
    mask = case.input(*[extents[letter] for letter in form], dtype=dtype)
    case.check(case.op("Attention", *operands(case, (queries, 37, 8, 8), (4, 2)), mask))


@pytest.mark.parametrize("queries", [2, 30])
@pytest.mark.parametrize("hidden", [False, -np.inf])
def test_a_wholly_masked_row_gives_zeros(queries, hidden):
    case = Case()
    mask = np.ones((queries, 20), bool) if hidden is False else np.zeros((queries, 20), np.float32)
    mask[1] = hidden
    [y] = case.check(case.op("Attention", *operands(case, (queries, 20, 8, 8)), case.feed(mask)))
    assert (y[:, :, 1] == 0).all() and (y[:, :, 0] != 0).all()


def test_a_row_masked_with_the_lowest_float_averages_the_values():
    case = Case()
    parts = operands(case, (6, 20, 8, 8))
    mask = case.feed(np.full((6, 20), np.finfo(np.float32).min))
    [y] = case.check(case.op("Attention", *parts, mask))
    np.testing.assert_allclose(y[:, :, 0], case.inputs[2].mean(axis=2), atol=1e-6)


@pytest.mark.parametrize("queries", [3, 60])
@pytest.mark.parametrize(
    "attributes",
    [
        {"scale": 3.0},
        {"softcap": 0.7},
        {"left_window_size": 19, "is_causal": 1},
        {"left_window_size": 0, "right_window_size": 2},
    ],
)
def test_scale_cap_and_windows_apply(attributes, queries):
    case = Case()
    case.check(case.op("Attention", *operands(case, (queries, 45, 8, 8)), **attributes))


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(("fresh", "past"), [(1, 0), (1, 40), (75, 3)])
@pytest.mark.parametrize("heads", [(2, 1), (3, 3)])
def test_the_past_is_joined_to_the_new_keys(heads, fresh, past, outputs):
    case = Case()
    parts = operands(case, (fresh, fresh, 16, 20), heads, joined=True, batch=1)
    cache = [case.input(1, heads[1], past, size) for size in (16, 20)]
    counts = {"q_num_heads": heads[0], "kv_num_heads": heads[1]}
    case.check(*case.node("Attention", outputs, *parts, "", *cache, is_causal=1, **counts))


@pytest.mark.parametrize("causal", [0, 1])
def test_keys_past_a_rows_length_are_ignored(causal):
    case = Case()
    parts = operands(case, (9, 40, 8, 8), batch=3)
    lengths = case.feed(np.array([40, 4, 0]))
    case.check(case.op("Attention", *parts, "", "", "", lengths, is_causal=causal))


@pytest.mark.parametrize("queries", [2, 60])
@pytest.mark.parametrize("limit", ["causal", "window", "mask", "length"])
def test_hidden_keys_and_values_that_are_not_finite_count_as_in_reference(limit, queries):
    case = Case()
    parts = operands(case, (queries, 70, 8, 8))
    case.inputs[1][0, :, 50] = np.nan
    case.inputs[2][1, :, 55, 3] = np.inf
    if limit == "mask":
        parts.append(case.feed(np.arange(70) < 40))
    if limit == "length":
        parts += ["", "", "", case.feed(np.array([40, 55]))]
    settings = {"causal": {"is_causal": 1}, "window": {"left_window_size": 3}}.get(limit, {})
    [y] = case.check(case.op("Attention", *parts, **settings))
    assert np.isfinite(y).all() == (limit == "length")


@pytest.mark.parametrize("queries", [1, 6])
def test_a_million_keys_average_without_drift(queries):
    case = Case()
    keys, values = (case.feed(np.full((1, 1, 1 << 20, 2), x, np.float32)) for x in (0, 0.1))
    model = case.model(case.op("Attention", case.input(1, 1, queries, 2), keys, values))
    np.testing.assert_allclose(library.run(model, case.inputs, device="cpu")[0], 0.1, rtol=5e-5)


@pytest.mark.parametrize("size", SIZES)
def test_bf16_attention_is_within_its_rounding(size):
    case = Case()
    mask = case.input(size[0], size[1], dtype=BF16)
    y = case.op("Attention", *operands(case, size, (4, 2), dtype=BF16), mask, is_causal=1)
    case.check(y, tolerance=2**-6, in_kernels=1 if has_bf16() else None, threads="3")


def rotary(case, shape, turned, positions, **attributes):
    cache = (11, turned // 2) if positions else (2, 5, turned // 2)
    parts = case.input(*shape), case.input(*cache), case.input(*cache), positions
    return case.op("RotaryEmbedding", *parts, rotary_embedding_dim=turned, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [6, 38])
@pytest.mark.parametrize("by_position", [False, True])
def test_rotary_embedding_turns_the_right_pairs(by_position, turned, interleaved):
    case = Case()
    positions = case.feed(case.random.integers(0, 11, (2, 5))) if by_position else ""
    apart = rotary(case, (2, 3, 5, 38), turned, positions, interleaved=interleaved)
    joined = rotary(case, (2, 5, 114), turned, positions, interleaved=interleaved, num_heads=3)
    case.check(apart, joined, in_kernels=2)


def test_a_position_outside_the_caches_is_an_error():
    case = Case()
    y = rotary(case, (2, 3, 5, 8), 8, case.feed(np.full((2, 5), 11)))
    with pytest.raises(library.StatusError, match="position_ids holds 11"):
        library.run(case.model(y), case.inputs, device="cpu")
