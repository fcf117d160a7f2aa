"""A decoder's caches in a context: growing, at a fixed capacity, and edited between runs."""

from collections import Counter

import backplane as bp
import numpy as np
import pytest
from onnx import helper
from support import build, decoder, graphs

TOKENS = np.random.default_rng(0).integers(0, decoder.VOCABULARY, (3, 150))
LOGITS, KEYS, *_ = decoder.expected(TOKENS)
IN_PARTS = {"sim.ops": "Attention,RotaryEmbedding"}
every_device = pytest.mark.parametrize("device", ["cpu", "sim"])
every_length = pytest.mark.parametrize("length", ["mask", "inputs", "shown"])


def compile_decoder(device="cpu", length="mask", runtime=None, options=None, **attention):
    model = bp.Model.parse(decoder.model(length, **attention).SerializeToString())
    return (runtime or bp.Runtime({"sim.devices": 1})).compile(model, device, options)


def step(context, start, end, length="mask", rows=(0,), capacity=None, **run):
    """Runs these positions of the sequences, and checks their logits."""
    inputs = decoder.feeds(np.ascontiguousarray(TOKENS[list(rows), start:end]), end, length)
    if capacity is not None:
        inputs |= decoder.pasts(len(rows), capacity)
    logits = context.run(inputs, **run)[0].numpy()
    np.testing.assert_allclose(logits, LOGITS[list(rows), start:end], atol=1e-4)


@every_device
@every_length
@pytest.mark.parametrize("capacity", [0, 150])
@pytest.mark.parametrize("wait", [True, False])
def test_decoding_matches_the_whole_sequence(device, length, capacity, wait):
    context = decoder.context(compile_decoder(device, length))
    step(context, 0, 3, length, (0, 1), capacity, wait=wait)
    for end in range(4, 141):
        step(context, end - 1, end, length, (0, 1), wait=wait)
    state = context.state("past.0.key").numpy()
    assert state.shape[2] == (capacity or 140)
    np.testing.assert_allclose(state[:, :, :140], KEYS[:2, :, :140], atol=1e-5)
    assert not state[:, :, 140:].any()


def test_a_device_without_the_op_decodes_in_parts():
    runtime = bp.Runtime({"sim.devices": 1, **IN_PARTS})
    context = decoder.context(compile_decoder("sim", runtime=runtime))
    step(context, 0, 5, capacity=0)
    step(context, 5, 6)


@every_device
@every_length
def test_a_prompt_past_a_fixed_capacity_leaves_the_cache_usable(device, length):
    context = decoder.context(compile_decoder(device, length))
    step(context, 0, 6, length, capacity=8)
    with pytest.raises(bp.Error, match="fixed capacity of 8 tokens, and this run needs 9"):
        step(context, 6, 9, length)
    step(context, 6, 8, length)


def test_a_first_prompt_past_the_capacity_keeps_the_earlier_sequence():
    context = decoder.context(compile_decoder())
    step(context, 0, 6, capacity=0)
    with pytest.raises(bp.Error, match="fixed capacity of 4"):
        step(context, 0, 5, rows=(1,), capacity=4)
    step(context, 6, 7)


@every_length
def test_the_caches_that_are_passed_are_never_written(length):
    pasts = decoder.pasts(1, 8)
    context = decoder.context(compile_decoder(length=length))
    context.run(decoder.feeds(TOKENS[:1, :2], 2, length) | pasts)
    step(context, 2, 3, length)
    assert not any(past.any() for past in pasts.values())


@every_device
@every_length
@pytest.mark.parametrize("capacity", [0, 20])
def test_state_is_cut_back_reordered_and_copied(device, length, capacity):
    program = compile_decoder(device, length)
    context, other = decoder.context(program), bp.Context(program)
    step(context, 0, 4, length, (0, 1, 2), capacity)
    context.run(decoder.feeds(TOKENS[:, 50:55].copy(), 9, length))
    context.truncate(4)
    step(context, 4, 6, length, (0, 1, 2))
    other.copy_state(context)
    context.reorder(np.array([2, 2, 0, 1]))
    step(context, 6, 8, length, (2, 2, 0, 1))
    other.reorder([1])
    step(other, 6, 7, length, (1,))
    step(context, 8, 9, length, (2, 2, 0, 1))


def test_state_that_was_read_starts_another_context():
    program = compile_decoder()
    first, second = decoder.context(program), decoder.context(program)
    step(first, 0, 5, capacity=0)
    saved = {f"past.{c}": first.state(f"past.{c}") for c in decoder.CACHES}
    second.run(decoder.feeds(TOKENS[:1, 5:6], 6) | saved)
    step(second, 6, 140)


def test_a_refused_edit_changes_nothing():
    context = decoder.context(compile_decoder())
    with pytest.raises(bp.Error, match="no state until a run"):
        context.state("past.0.key")
    step(context, 0, 4, capacity=0)
    for message, edit in {
        "cannot be cut back to 5": lambda: context.truncate(5),
        "no axis 4": lambda: context.truncate(1, axis=4),
        "index 1 is out of range": lambda: context.reorder([0, 1]),
        "no output is carried to 'input_ids'": lambda: context.truncate(
            1, inputs=["past.0.key", "input_ids"]
        ),
        "different programs": lambda: context.copy_state(bp.Context(compile_decoder())),
        "is carried, so it cannot be bound": lambda: context.bind(
            "past.0.key", decoder.pasts()["past.0.key"]
        ),
    }.items():
        with pytest.raises(bp.Error, match=message):
            edit()
    step(context, 4, 5)


def test_a_sliding_cache_matches_a_window_and_cannot_be_cut_once_it_has_slid():
    wanted = decoder.expected(TOKENS[:1, :30], local_window_size=8)[0]
    context = decoder.context(compile_decoder(local_window_size=8, sliding_window_cache=1))
    context.run(decoder.feeds(TOKENS[:1, :5], 5) | decoder.pasts(1, 12))
    context.truncate(3)
    for end in range(4, 31):
        logits = context.run(decoder.feeds(TOKENS[:1, end - 1 : end], end))[0].numpy()
        np.testing.assert_allclose(logits[:, 0], wanted[:, end - 1], atol=1e-4)
    with pytest.raises(bp.Error, match="may have dropped tokens"):
        context.truncate(10)


@pytest.mark.parametrize("past", [9, 12])
def test_a_failed_step_leaves_a_sliding_cache_as_it_was(past):
    model = decoder.model(local_window_size=8, sliding_window_cache=1)
    # A lookup after the last layer, which an index out of range fails.
    model.graph.node.append(helper.make_node("Gather", ["logits", "pick"], ["picked"], axis=2))
    model.graph.input.append(graphs.port("pick", np.array(0)))
    model.graph.output.append(helper.make_empty_tensor_value_info("picked"))
    context = decoder.context(bp.Runtime().compile(bp.Model.parse(model.SerializeToString())))
    context.bind("pick", np.array(0))
    context.run(decoder.feeds(TOKENS[:1, :past], past) | decoder.pasts(1, 12))
    with pytest.raises(bp.Error, match="out of range"):
        context.run(decoder.feeds(TOKENS[1:2, :1], past + 1) | {"pick": np.array(999)})
    logits = context.run(decoder.feeds(TOKENS[:1, past : past + 1], past + 1))[0].numpy()
    wanted = decoder.expected(TOKENS[:1, : past + 1], local_window_size=8)[0]
    np.testing.assert_allclose(logits, wanted[:, past:], atol=1e-4)


@pytest.mark.parametrize("length", ["mask", "inputs"])
@pytest.mark.parametrize("capacity", [0, 100])
def test_decoding_replays_a_recording_and_never_moves_the_cache(length, capacity):
    calls = Counter()
    plugin = build.BUILD / "tests/core/exec/recorder.so"
    runtime = bp.Runtime({"plugin": plugin}, log=lambda _, text: calls.update([text.split()[-1]]))
    context = decoder.context(compile_decoder("recorder", length, runtime))
    context.run(decoder.feeds(TOKENS[:1, :4], 4, length) | decoder.pasts(1, capacity))
    for end in range(5, 60):
        if end == 10:
            calls.clear()
        context.run(decoder.feeds(TOKENS[:1, end - 1 : end], end, length))
    # From a mask, the host works the lengths out, and their transfer cuts each step in two.
    assert calls == {"replay": (2 if length == "mask" else 1) * 50}


@every_device
def test_a_bound_input_is_a_copy_that_runs_may_leave_out(device):
    model = graphs.parse("g (float[n] x, float[n] w) => (y) { y = Mul(x, w) }")
    program = bp.Runtime({"sim.devices": 1}).compile(
        bp.Model.parse(model.SerializeToString()), device
    )
    context, x, w = bp.Context(program), np.float32([1, 2]), np.float32([3, 4])
    context.bind("w", w)
    w[:] = 0
    assert context.run({"x": x})[0].numpy().tolist() == [3, 8]
    assert context.run({"x": x, "w": x})[0].numpy().tolist() == [1, 4]
    assert context.run({"x": -x})[0].numpy().tolist() == [-3, -8]
    with pytest.raises(bp.Error, match="wrong dtype"):
        context.bind("w", np.int32([1, 2]))
    context.bind("w", None)
    with pytest.raises(bp.Error, match="missing input: 'w'"):
        context.run({"x": x})


@every_device
def test_a_cache_of_the_standard_attention_is_edited_too(device):
    model = graphs.parse(
        """g (float[b, 2, s, 4] x, float[b, 2, p, 4] k, float[b, 2, p, 4] v) => (y, k2, v2) {
            y, k2, v2 = Attention(x, x, x, "", k, v) }""",
        23,
    )
    program = bp.Runtime({"sim.devices": 1}).compile(
        bp.Model.parse(model.SerializeToString()), device
    )
    context, x = bp.Context(program), graphs.floats(2, 2, 6, 4)
    context.carry("k2", "k")
    context.carry("v2", "v")
    context.run({"x": x, "k": x[:, :, :0], "v": x[:, :, :0]})
    context.truncate(2)
    context.run({"x": x[:, :, 5:]})
    context.reorder([1, 0])
    np.testing.assert_array_equal(context.state("v").numpy(), x[::-1][:, :, [0, 1, 5]])


def test_last_only_gives_the_last_position():
    program = compile_decoder(options={"last_only": "logits", "strict": True})
    inputs = decoder.feeds(TOKENS, 150) | decoder.pasts(3)
    logits, keys, *_ = program.run(inputs)
    np.testing.assert_allclose(logits.numpy(), LOGITS[:, -1:], atol=1e-4)
    np.testing.assert_allclose(keys.numpy(), KEYS, atol=1e-5)
    with pytest.raises(bp.Error, match="The nearest is 'logits'"):
        compile_decoder(options={"last_only": "logit"})
