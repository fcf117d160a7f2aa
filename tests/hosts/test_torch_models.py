"""Tiny models of the usual kinds run whole under torch.compile, and agree with eager mode."""

import pytest

pytestmark = pytest.mark.hosts
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TRANSFORMER = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TEXT = {**TRANSFORMER, "vocab_size": 50, "bos_token_id": 0, "eos_token_id": None}
CONFIGS = {
    "bert": TEXT,
    "gpt2": TEXT,
    "llama": {**TEXT, "num_key_value_heads": 2},
    "vit": {**TRANSFORMER, "image_size": 32, "patch_size": 8},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
    "mobilenet_v2": {"depth_multiplier": 0.1, "initializer_range": 0.3},
}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def make(kind, head=None, **settings):
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    return (head or transformers.AutoModel).from_config(config, **settings).eval()


def check(model, compiled, **inputs):
    """Returns the ops that the model's nodes ran as."""
    from backplane.pytorch import explain

    report, expected = explain(compiled, **inputs), model(**inputs)[0]
    assert not report.fallbacks, report
    assert (report.result[0] - expected).abs().max() <= 1e-4 * expected.abs().max()
    (plan,) = report.plans
    return {node.ran_as or node.op for node in plan.nodes}


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -2:] = 0
    return {"input_ids": torch.randint(50, (batch, length)), "attention_mask": mask}


@pytest.mark.parametrize(
    ("kind", "attention"),
    [("bert", "sdpa"), ("bert", "eager"), ("gpt2", "sdpa"), ("llama", "sdpa")],
)
def test_text_models_stop_compiling_after_the_second_length(kind, attention):
    model = make(kind, attn_implementation=attention)
    compiled = torch.compile(model, backend="backplane")
    assert "Attention" in check(model, compiled, **text(2, 7))
    assert "Attention" in check(model, compiled, **text(3, 9))
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in [(2, 5), (4, 33), (3, 12)]:
            check(model, compiled, **text(batch, length))


@pytest.mark.parametrize("kind", ["vit", "resnet", "mobilenet_v2"])
def test_vision_models(kind):
    model = make(kind)
    compiled = torch.compile(model, backend="backplane")
    check(model, compiled, pixel_values=torch.randn(2, 3, 32, 32))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_gives_the_same_logits(cache):
    from backplane.pytorch import explain

    model, prompt = make("llama", transformers.AutoModelForCausalLM), text(1, 6)["input_ids"]
    settings = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, cache_implementation=cache, **settings)
    model.forward = torch.compile(model.forward, backend="backplane")
    report = explain(model.generate, prompt, cache_implementation=cache, **settings)
    torch.testing.assert_close(report.result.logits, expected.logits)
    assert (len(report.plans), report.fallbacks) == (5, [])
