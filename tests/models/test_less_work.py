"""`precision=int8` and `padding=skip` on real weights and exports. Run by ./dev test --models."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import library

from models import peer, zoo

pytestmark = pytest.mark.models


def sentences() -> zoo.Inputs:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    texts = Path(__file__).with_name("passage.txt").read_text().split(". ")[:12]
    encoded = tokenizer.encode_batch(texts)
    ids = np.array([each.ids for each in encoded])
    mask = np.array([each.attention_mask for each in encoded])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def mean_cosine(name: str, batch: zoo.Inputs, **options: str) -> float:
    """Over the real tokens, against ONNX Runtime on the f32 file."""
    real = batch["attention_mask"] != 0
    ours = library.run(zoo.path(name), list(batch.values()), device="cpu", **options)[0][real]
    theirs = peer.session(zoo.path("minilm")).run(None, batch)[0][real]
    sizes = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(((ours * theirs).sum(axis=1) / sizes).mean())


@pytest.mark.parametrize("padding", ["compute", "skip"])
@pytest.mark.parametrize("real_text", [True, False])
def test_int8_keeps_the_token_embeddings_of_minilm(real_text, padding):
    batch = sentences() if real_text else zoo.inputs("minilm", 2, 128)
    assert 0.99 < mean_cosine("minilm", batch, precision="int8", padding=padding) < 0.99999


def test_a_dynamic_int8_file_is_no_less_accurate_without_its_padding():
    batch = sentences()
    skipped = mean_cosine("minilm-int8", batch, padding="skip")
    assert skipped > mean_cosine("minilm-int8", batch) - 1e-3


def example(family: str, attention: str, head: str) -> Any:
    """A small encoder with random weights."""
    import torch
    import transformers

    from models import export, make_tiny

    class MeanPooled(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Any, attention_mask: Any) -> dict[str, Any]:
            tokens = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
            mask = attention_mask.unsqueeze(-1).expand(tokens.size()).float()
            return {"tokens": tokens, "mean": (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9)}

    torch.manual_seed(0)
    sizes = make_tiny.TRANSFORMER | {"initializer_range": 0.3, "attn_implementation": attention}
    config = transformers.AutoConfig.for_model(family, **sizes)
    if head == "mean":
        model, outputs = MeanPooled(transformers.AutoModel.from_config(config)), ["tokens", "mean"]
    else:
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        outputs = ["logits"]
    return export.simple(model, export.encoder(model, False).inputs, outputs, "batch", "length")


@pytest.mark.parametrize("exporter", ["traced", "dynamo"])
@pytest.mark.parametrize(
    "form",
    ["bert-sdpa-class", "mpnet-eager-mean", "distilbert-sdpa-mean", "roberta-eager-class"],
)
def test_padding_is_skipped_in_each_family(form, exporter, tmp_path):
    from models import export

    file = tmp_path / "model.onnx"
    export.export(example(*form.split("-")), exporter, file)
    rows = ["1111111", "1110000", "0011111", "1011010", "0000000"]
    mask = np.array([[int(digit) for digit in row] for row in rows])
    ids = np.random.default_rng(0).integers(3, zoo.TINY_VOCABULARY, mask.shape)
    outputs, plan = library.run_with_plan(file, [ids, mask], device="cpu", padding="skip")
    assert plan["notes"] == ["padding=skip leaves out the positions where 'attention_mask' is 0"]
    expected = peer.session(file).run(None, {"input_ids": ids, "attention_mask": mask})
    expected = [each * (mask[..., None] != 0) if each.ndim == 3 else each for each in expected]
    assert peer.relative_error(outputs, expected) < 1e-4


def test_padding_is_skipped_in_the_minilm_that_optimum_exported():
    batch = sentences()
    options = {"device": "cpu", "strict": "on", "padding": "skip"}
    (got,) = library.run(zoo.path("minilm"), list(batch.values()), **options)
    expected = peer.session(zoo.path("minilm")).run(None, batch)[0]
    expected[batch["attention_mask"] == 0] = 0
    assert peer.relative_error([got], [expected]) < 1e-4
