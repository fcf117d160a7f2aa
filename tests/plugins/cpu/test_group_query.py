"""GroupQueryAttention, natively and in parts, against ONNX Runtime."""

import backplane
import numpy as np
import pytest
from support import graphs, library

HEADS, KV_HEADS, SIZE = 6, 2, 48
PARTS = {"sim.devices": "1", "sim.ops": "Attention,RotaryEmbedding"}
SETUPS = [
    {"device": "cpu", "guard": "on", "threads": "3"},
    {"device": "cpu", "cpu.isa": "portable"},
    {"device": "reference"},
    {"device": "sim", **PARTS},
]


def step(tokens, lengths, cache, packed=True, bias=False, **attributes):
    """A model and its inputs. `lengths` counts each row's tokens, with the new ones."""
    joined = graphs.floats(len(lengths), tokens, (HEADS + 2 * KV_HEADS) * SIZE)
    cuts = [HEADS * SIZE, (HEADS + KV_HEADS) * SIZE]
    qkv = [joined, None, None] if packed else np.split(joined, cuts, axis=2)
    total = max(*lengths, tokens)
    angles = graphs.floats(512, 16)
    tables = [np.cos(angles), np.sin(angles)] if attributes.get("do_rotary") else [None, None]
    added = graphs.floats(1, HEADS, tokens, total) if bias else None
    counts = [np.int32(lengths) - 1, np.array(total, np.int32)]
    return graphs.single(
        "com.microsoft::GroupQueryAttention",
        [*qkv, *cache, *counts, *tables, None, added],
        outputs=["y", "k", "v"],
        variable=7,
        num_heads=HEADS,
        kv_num_heads=KV_HEADS,
        **attributes,
    )


def cache_of(batch, capacity):
    return list(graphs.floats(2, batch, KV_HEADS, capacity, SIZE))


def assert_matches(model, inputs, held):
    """`held` counts the rows of each cache that mean something."""
    expected = graphs.run_peer(model, inputs)
    for setup in SETUPS:
        (y, *caches), _ = library.run_with_plan(model, inputs, **setup)
        np.testing.assert_allclose(y, expected[0], atol=2e-5, err_msg=str(setup))
        for ours, theirs in zip(caches, expected[1:], strict=True):
            assert ours.shape == theirs.shape
            for row, count in enumerate(held):
                np.testing.assert_allclose(ours[row, :, :count], theirs[row, :, :count], atol=1e-5)
    return expected[1:]


@pytest.mark.parametrize(
    ("tokens", "lengths", "capacity"),
    [(1, [1], 0), (1, [200, 3], 199), (1, [70], 256), (130, [130], 0), (3, [40], 37)],
)
@pytest.mark.parametrize(
    "options",
    [
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "packed": False, "scale": 0.3},
        {"local_window_size": 33, "softcap": 2.0},
        {"bias": True},
    ],
)
def test_prompts_and_tokens_match(tokens, lengths, capacity, options):
    assert_matches(*step(tokens, lengths, cache_of(len(lengths), capacity), **options), lengths)


@pytest.mark.parametrize("capacity", [8, 11])
def test_a_sliding_cache_keeps_the_peer_s_layout(capacity):
    cache, total, window = cache_of(1, capacity), 0, 8
    for tokens in [5, 1, 1, 1, 1, 4, 1, 1, 1, 1, 30, 1]:
        total += tokens
        held = total - max(total - window, 0) // (capacity - window + 1) * (capacity - window + 1)
        settings = {"do_rotary": 1, "local_window_size": window, "sliding_window_cache": 1}
        cache = assert_matches(*step(tokens, [total], cache, **settings), [held])


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("tokens", [1, 7])
def test_the_unused_part_of_the_cache_is_not_read(tokens, setup):
    model, inputs = step(tokens, [12], cache_of(1, 40))
    expected = graphs.run_peer(model, inputs)[0]
    for cache in inputs[1:3]:
        cache[:, :, 12 - tokens :] = np.nan
    (y, *_), _ = library.run_with_plan(model, inputs, **setup)
    np.testing.assert_allclose(y, expected, atol=2e-5)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("last", [-2, 9, 100])
def test_a_length_that_the_cache_cannot_have_is_an_error(last, device):
    model, inputs = step(1, [9], cache_of(1, 8))
    inputs[3][:] = last
    with pytest.raises(library.StatusError, match=r"seqlens_k|number of"):
        library.run(model, inputs, device=device)


def test_a_prompt_s_memory_is_linear_in_its_length():
    def peak(tokens):
        model, inputs = step(tokens, [tokens], cache_of(1, 0))
        runtime = backplane.Runtime({"threads": 2})
        feeds = {port.name: array for port, array in zip(model.graph.input, inputs, strict=True)}
        runtime.compile(backplane.Model.parse(model.SerializeToString()), "cpu").run(feeds)
        return runtime.device("cpu").memory().peak

    assert peak(2000) < 4.5 * peak(500)
