"""The default file of ONNX Runtime GenAI's model builder, against ONNX Runtime."""

import json
from pathlib import Path

import backplane
import numpy as np
import pytest
from support import cli

from models import checks, peer, zoo

pytestmark = pytest.mark.models

NAME = "smollm2-135m-int4"
#: A prompt, single tokens, a second prompt on top of the cache, and single tokens again.
STEPS = [70, 1, 1, 1, 19, 1, 1]
CAPACITY = sum(STEPS)
CACHES = pytest.mark.parametrize("capacity", [0, CAPACITY], ids=["growing", "fixed"])


@pytest.fixture(scope="module")
def tokens():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(zoo.path(NAME).with_name("tokenizer.json")))
    return np.array(tokenizer.encode(Path(__file__).with_name("passage.txt").read_text()).ids)


@pytest.fixture(scope="module")
def in_f32():
    """The same weights, without the file's leave to round activations to 8 bits."""
    import onnx

    model = onnx.load(zoo.path(NAME))
    levels = [a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"]
    assert {level.i for level in levels} == {4}
    for level in levels:
        level.i = 0
    return model.SerializeToString()


@pytest.fixture(scope="module")
def exact(in_f32, tokens):
    return peer_logits(in_f32, tokens[:CAPACITY])


def zero_pasts(capacity):
    sizes = json.loads(zoo.path(NAME).with_name("genai_config.json").read_text())["model"][
        "decoder"
    ]
    zeros = np.zeros((1, sizes["num_key_value_heads"], capacity, sizes["head_size"]), np.float32)
    layers = range(sizes["num_hidden_layers"])
    return {f"past_key_values.{i}.{part}": zeros for i in layers for part in ("key", "value")}


def step(tokens, start, end):
    return {"input_ids": tokens[None, start:end], "attention_mask": np.ones((1, end), np.int64)}


def peer_logits(model, tokens):
    return peer.session(model).run(["logits"], step(tokens, 0, len(tokens)) | zero_pasts(0))[0][0]


def new_context(model, **options):
    options = {"device": "cpu", "strict": True} | options
    context = backplane.Context(backplane.Runtime().compile(model, options=options))
    for name in zero_pasts(0):
        context.carry(name.replace("past_key_values", "present"), name)
    return context


def carried_logits(context, tokens, steps, capacity=0):
    logits, start = [], 0
    for count in steps:
        inputs = step(tokens, start, start + count) | ({} if start else zero_pasts(capacity))
        logits.append(context.run(inputs)[0].numpy()[0])
        start += count
    return np.concatenate(logits)


def log_probabilities(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def divergence(logits, expected):
    """Kullback and Leibler's, at each position."""
    wanted = log_probabilities(expected)
    return (np.exp(wanted) * (wanted - log_probabilities(logits))).sum(axis=-1)


def perplexity(logits, tokens):
    return np.exp(-log_probabilities(logits)[np.arange(len(tokens) - 1), tokens[1:]].mean())


def test_the_command_runs_it_on_cpu_alone(tokens, exact):
    inputs = step(tokens, 0, 8) | zero_pasts(0)
    logits = cli.run(zoo.path(NAME), inputs, "--device", "cpu", "--strict")[0][0]
    usual = divergence(peer_logits(zoo.path(NAME), tokens[:CAPACITY]), exact)
    assert divergence(logits, exact[:8]).mean() <= usual.max()


@CACHES
def test_with_f32_activations_the_logits_are_onnx_runtimes(in_f32, tokens, exact, capacity):
    logits = carried_logits(new_context(backplane.Model.parse(in_f32)), tokens, STEPS, capacity)
    assert peer.relative_error([logits], [exact]) <= checks.TOLERANCE


@CACHES
def test_8_bit_activations_cost_no_more_accuracy_than_in_onnx_runtime(tokens, exact, capacity):
    """A last bit can flip a rounding, so the two differ from each other as much as from f32."""
    ours = carried_logits(new_context(zoo.path(NAME)), tokens, STEPS, capacity)
    theirs = peer_logits(zoo.path(NAME), tokens[:CAPACITY])
    usual = divergence(theirs, exact)
    assert divergence(ours, exact).mean() <= 1.5 * usual.mean()
    assert divergence(ours, theirs).max() <= 4 * usual.max()


def test_last_only_gives_the_last_position_of_each_run(in_f32, tokens, exact):
    context = new_context(backplane.Model.parse(in_f32), last_only="logits")
    logits = carried_logits(context, tokens, STEPS)
    assert peer.relative_error([logits], [exact[np.cumsum(STEPS) - 1]]) <= checks.TOLERANCE


@CACHES
def test_a_truncated_cache_forgets_what_followed(in_f32, tokens, exact, capacity):
    context = new_context(backplane.Model.parse(in_f32))
    carried_logits(context, np.concatenate([tokens[:20], tokens[200:215]]), [30, 5], capacity)
    context.truncate(20)
    logits = context.run(step(tokens, 20, 24))[0].numpy()[0]
    assert peer.relative_error([logits], [exact[20:24]]) <= checks.TOLERANCE


def test_a_prompt_past_the_capacity_is_refused_and_leaves_the_cache_usable(in_f32, tokens, exact):
    context = new_context(backplane.Model.parse(in_f32))
    carried_logits(context, tokens, [20], capacity=32)
    with pytest.raises(backplane.Error, match="32"):
        context.run(step(tokens, 20, 33))
    logits = context.run(step(tokens, 20, 32))[0].numpy()[0]
    assert peer.relative_error([logits], [exact[20:32]]) <= checks.TOLERANCE


@pytest.mark.parametrize("decoded", [False, True], ids=["as a prompt", "token by token"])
def test_perplexity_is_within_1_percent_of_onnx_runtimes(tokens, decoded):
    steps = [1] * len(tokens) if decoded else [len(tokens)]
    ours = perplexity(carried_logits(new_context(zoo.path(NAME)), tokens, steps), tokens)
    assert ours == pytest.approx(perplexity(peer_logits(zoo.path(NAME), tokens), tokens), rel=0.01)
