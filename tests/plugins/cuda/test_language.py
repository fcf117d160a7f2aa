"""MatMulNBits and GroupQueryAttention where their kernels change, and decoding as a whole."""

from collections import Counter

import backplane as bp
import numpy as np
import onnx
import pytest
from models import zoo
from plugins.cuda.host_build import BF16, F16, F32, model_of, randoms, run_like_reference
from support import cli, decoder, graphs

from plugins.cuda import host_build

pytestmark = host_build.needed

LARGE_GPU = {"HOST_CUDA_PROCESSORS": "132"}


def contrib(text, inputs, constants, outputs="y"):
    model = model_of(text, inputs, constants, outputs)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def layer(name, dtype, depth, columns, bits=4, block=32, zeros=None, bias=False, groups=False):
    """The text of a MatMulNBits of `a`, and its constants."""
    random = np.random.default_rng([*name.encode(), depth, columns])
    blocks = -(-depth // block)
    operands = {
        "codes": random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "scales": (random.uniform(0.5, 1, (columns, blocks)) / 2**bits).astype(dtype),
        "zeros": {
            None: None,
            "packed": random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
            "real": random.uniform(0, 2**bits, (columns, blocks)).astype(dtype),
        }[zeros],
        "groups": random.integers(0, blocks, depth, np.int32) if groups else None,
        "bias": random.normal(size=columns).astype(dtype) if bias else None,
    }
    names = ", ".join('""' if x is None else f"{name}_{key}" for key, x in operands.items())
    sizes = f"K={depth}, N={columns}, bits={bits}, block_size={block}"
    constants = {f"{name}_{key}": x for key, x in operands.items() if x is not None}
    return f"{name} = com.microsoft.MatMulNBits<{sizes}>(a, {names})", constants


@pytest.mark.parametrize("dtype", [F32, F16, BF16])
@pytest.mark.parametrize(("tokens", "form"), [(1, "one"), (6, "few")])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [(4, 32, 2400, "packed"), (4, 128, 160, None), (8, 16, 48, None), (8, 64, 1104, "packed")],
)
def test_a_few_tokens_take_one_fused_kernel(dtype, tokens, form, bits, block, depth, zeros):
    inputs = randoms(dtype, a=(tokens, depth))
    text, constants = layer("y", dtype, depth, 27, bits, block, zeros, bias=True)
    result = run_like_reference(contrib(text, inputs, constants), inputs)
    assert result.launches() == result.calls[f"launch bp_multiply_{bits}_bits_{form}"] == 1


@pytest.mark.parametrize(
    ("tokens", "kernel"), [(2, "multiply_blocks_plain"), (17, "expand_blocks")]
)
@pytest.mark.parametrize(
    "form",
    [
        {"depth": 37},
        {"bits": 2, "zeros": "packed"},
        {"block": 16, "zeros": "packed", "bias": True},
        {"bits": 8, "zeros": "real"},
        {"groups": True, "zeros": "packed"},
    ],
)
def test_every_form_of_the_weights_is_read(tokens, kernel, form):
    form = {"depth": 160} | form
    inputs = randoms(F32, a=(tokens, form["depth"]))
    text, constants = layer("y", F32, columns=11, **form)
    result = run_like_reference(contrib(text, inputs, constants), inputs)
    assert result.calls[f"launch bp_{kernel}"] == 1


def test_a_block_that_does_not_exist_is_an_error():
    inputs = randoms(F32, a=(1, 64))
    text, constants = layer("y", F32, 64, 3, groups=True)
    constants["y_groups"][5] = 2
    with pytest.raises(bp.Error, match="g_idx"):
        on_gpu(contrib(text, inputs, constants)).run(inputs)


@pytest.mark.parametrize(("tokens", "launches"), [(1, 1), (5, 1), (20, 6)])
@pytest.mark.parametrize("swish", ["s = Sigmoid(gate); on = Mul(s, gate)", "on = Swish(gate)"])
@pytest.mark.parametrize("block", [16, 32])
def test_a_gated_pair_of_layers_is_fused(tokens, launches, swish, block):
    inputs = randoms(F32, a=(1, tokens, 96))
    up, constants = layer("up", F32, 96, 21, block=block, bias=True)
    gate, more = layer("gate", F32, 96, 21, block=block, zeros="packed")
    model = contrib(f"{up}; {gate}; {swish}; y = Mul(up, on)", inputs, constants | more)
    assert run_like_reference(model, inputs).launches() == launches


@pytest.mark.parametrize(("tokens", "launches"), [(3, 1), (20, 3)])
def test_a_bias_and_an_activation_are_fused(tokens, launches):
    inputs = randoms(F16, a=(tokens, 64))
    text, constants = layer("sum", F16, 64, 24)
    text += "; biased = Add(sum, bias); y = Gelu(biased)"
    model = contrib(text, inputs, constants | randoms(F16, bias=(24,)))
    assert run_like_reference(model, inputs).launches() == launches


@pytest.mark.models
def test_large_weights_are_expanded_in_panels():
    inputs = randoms(F32, a=(17, 256))
    text, constants = layer("y", F32, 256, 65601, bias=True)
    result = run_like_reference(contrib(text, inputs, constants), inputs)
    assert result.calls["launch bp_expand_blocks"] == 2


def attention(dtype, tokens, lengths, capacity, heads=(6, 2), size=24, extra="", **attributes):
    """A model and its inputs. `lengths` counts each row's tokens, with the new ones."""
    batch, total = len(lengths), max(*lengths, tokens)
    cache = (batch, heads[1], capacity, size)
    inputs = randoms(dtype, qkv=(batch, tokens, (heads[0] + 2 * heads[1]) * size), k=cache, v=cache)
    inputs |= {"last": np.int32(lengths) - 1, "total": np.array(total, np.int32)}
    angles = graphs.floats(total, size // 3)
    constants = {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
    if "bias" in extra:
        inputs |= randoms(dtype, bias=(1, heads[0], tokens, total))
    if "at" in extra:
        inputs["at"] = np.random.default_rng(0).integers(0, total, (batch, tokens))
    attributes |= {"num_heads": heads[0], "kv_num_heads": heads[1], "do_rotary": 1}
    settings = ", ".join(f"{name}={value}" for name, value in attributes.items())
    text = f"y, keys, values = com.microsoft.GroupQueryAttention<{settings}>"
    text += f'(qkv, "", "", k, v, last, total, cos, sin{extra})'
    return contrib(text, inputs, constants, "y keys values"), inputs


@pytest.mark.parametrize(
    ("dtype", "lengths", "capacity", "heads", "size"),
    [
        (F32, [1], 0, (6, 2), 24),
        (F32, [200, 3], 199, (9, 1), 7),
        (F16, [130], 256, (2, 2), 256),
        (BF16, [65, 64], 64, (4, 1), 136),
        (F16, [70], 80, (3, 1), 22),
        (F32, [4300], 4300, (2, 1), 8),
    ],
)
def test_one_token_splits_the_context_over_blocks(dtype, lengths, capacity, heads, size):
    model, inputs = attention(dtype, 1, lengths, capacity, heads, size)
    result = run_like_reference(model, inputs, env=LARGE_GPU)
    assert result.calls["launch bp_attend_token"] == 1
    assert result.calls["launch bp_merge_splits"] == (capacity > 0)


@pytest.mark.parametrize(("dtype", "kernel"), [(F32, "plain"), (F16, "tensor_64")])
@pytest.mark.parametrize(("tokens", "lengths"), [(1, [150, 9]), (19, [45, 19]), (19, [19, 4])])
@pytest.mark.parametrize(
    "options",
    [
        {"local_window_size": 7, "softcap": 2.0},
        {"local_window_size": 100, "rotary_interleaved": 1, "scale": 0.3},
        {"extra": ", at, bias"},
    ],
)
def test_windows_biases_and_positions_match(dtype, kernel, tokens, lengths, options):
    model, inputs = attention(dtype, tokens, lengths, max(lengths) - tokens, **options)
    result = run_like_reference(model, inputs)
    assert result.calls[f"launch bp_attention_{kernel}"] == (tokens > 1)


@pytest.mark.parametrize("capacity", [8, 11])
@pytest.mark.parametrize(
    ("tokens", "lengths"), [(1, [5, 12]), (1, [9, 16]), (4, [13, 2]), (30, [44])]
)
def test_a_sliding_cache_drops_its_oldest_tokens(capacity, tokens, lengths):
    settings = {"local_window_size": 8, "sliding_window_cache": 1}
    run_like_reference(*attention(F32, tokens, lengths, capacity, **settings))


def on_cpu(model):
    return bp.Runtime().compile(bp.Model.parse(model.SerializeToString()), "cpu")


def on_gpu(model):
    runtime = bp.Runtime({"plugin": host_build.PLUGIN, "strict": "on"})
    return runtime.compile(bp.Model.parse(model.SerializeToString()), "cuda")


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("tokens", [1, 7])
def test_the_unused_part_of_the_cache_is_not_read(tokens, dtype):
    model, inputs = attention(dtype, tokens, [12], 140)
    expected = cli.run(model, inputs, "--device", "reference")[0]
    inputs["k"][:, :, 12 - tokens :] = inputs["v"][:, :, 12 - tokens :] = np.nan
    host_build.assert_close(host_build.run(model, inputs, "--strict").outputs[0], expected)


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize(
    ("name", "value"), [("last", -2), ("last", 11), ("last", 2**31 - 1), ("at", 11)]
)
def test_a_length_or_position_out_of_range_fails_only_its_run(tokens, name, value):
    model, inputs = attention(F32, tokens, [11], 11, extra=", at")
    program = on_gpu(model)
    with pytest.raises(bp.Error, match="seqlens_k"):
        program.run(inputs | {name: np.full_like(inputs[name], value)})
    expected = cli.run(model, inputs, "--device", "reference")[0]
    host_build.assert_close(program.run(inputs)[0].numpy(), expected)


def generate(program, count, length="mask", capacity=0, before_step=lambda: None):
    """Greedy tokens, and the logits that chose them."""
    context = decoder.context(program)
    new = np.random.default_rng(5).integers(0, decoder.VOCABULARY, (1, 18))
    feeds = decoder.feeds(new, 18, length) | decoder.pasts(1, capacity)
    logits = []
    for end in range(19, 19 + count):
        before_step()
        logits.append(context.run(feeds)[0].numpy()[0, -1])
        feeds = decoder.feeds(np.array([[logits[-1].argmax()]]), end, length)
    return np.argmax(logits, axis=1).tolist(), np.array(logits)


@pytest.mark.parametrize(
    ("count", "capacity", "attributes"),
    [(120, 0, {}), (20, 12, {"local_window_size": 8, "sliding_window_cache": 1})],
)
def test_a_decoder_generates_the_same_tokens_as_on_the_cpu(count, capacity, attributes):
    model = decoder.model(**attributes)
    expected_tokens, expected_logits = generate(on_cpu(model), count, capacity=capacity)
    tokens, logits = generate(on_gpu(model), count, capacity=capacity)
    assert tokens == expected_tokens
    host_build.assert_close(logits, expected_logits, 1e-4)


@pytest.mark.parametrize(("length", "capacity"), [("mask", 0), ("mask", 100), ("inputs", 0)])
def test_a_decoding_step_is_one_graph_and_one_wait(length, capacity, tmp_path, monkeypatch):
    log = tmp_path / "calls"
    monkeypatch.setenv("HOST_CUDA_LOG", str(log))
    steps = []

    def note_step():
        steps.append([line.split()[0] for line in log.read_text().splitlines()])
        log.write_text("")

    generate(on_gpu(decoder.model(length)), 10, length, capacity, note_step)
    # Before these come the compilation, the prompt, a plain step, and the one that is recorded.
    # The output layer is launched apart, since each run has its own buffer for the logits.
    assert steps[4:] == [["upload", "upload", "graph", "launch", "download", "wait"]] * 6


@pytest.mark.models
@pytest.mark.parametrize("name", ["smollm2-135m-int4", "minilm-q4"])
def test_a_real_model_has_a_strict_plan(name):
    nodes = cli.plan(zoo.path(name), "--target", "cuda", "--strict")["nodes"]
    assert Counter(node["how"] for node in nodes).keys().isdisjoint({"decomposed", "widened"})


@pytest.mark.models
def test_a_real_model_generates_the_same_tokens_as_on_the_cpu():
    model = onnx.load(zoo.path("smollm2-135m-int4"))
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0  # Otherwise the cpu rounds activations to 8 bits.
    pasts = [port.name for port in model.graph.input if port.name.startswith("past")]

    def tokens_of(program):
        context = bp.Context(program)
        for past in pasts:
            context.carry(past.replace("past_key_values", "present"), past)
        tokens, done = [504, 3575, 282, 4649, 314], 0
        empty = dict.fromkeys(pasts, np.zeros((1, 3, 0, 64), F32))
        for _ in range(5):
            feeds = decoder.feeds(np.array([tokens[done:]]), len(tokens)) | empty
            done, empty = len(tokens), {}
            tokens.append(int(context.run(feeds)[0].numpy()[0, -1].argmax()))
        return tokens

    assert tokens_of(on_gpu(model)) == tokens_of(on_cpu(model))
