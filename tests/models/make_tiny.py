"""Writes tiny/: small models with random weights, in the forms that PyTorch's exporters give.

Run it as PYTHONPATH=tests python -m models.make_tiny [NAME...], with .deps/models.pip installed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import onnx
import torch
import transformers

from models import convert, export, zoo

IMAGE = 16
TRANSFORMER: dict[str, Any] = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "vocab_size": zoo.TINY_VOCABULARY,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def _scrambled(model: Any) -> Any:
    """New biases are all 0 and new scales all 1, which would hide a mistake in using them."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def _bert(attention: str) -> export.Example:
    config = transformers.BertConfig(**TRANSFORMER, attn_implementation=attention)
    return export.encoder(_scrambled(transformers.BertModel(config)))


def _vit(attention: str) -> export.Example:
    config = transformers.ViTConfig(
        **TRANSFORMER, image_size=IMAGE, patch_size=4, num_labels=5, attn_implementation=attention
    )
    return export.vision(_scrambled(transformers.ViTForImageClassification(config)), IMAGE)


def _gpt2(attention: str) -> export.Example:
    config = transformers.GPT2Config(**TRANSFORMER, n_inner=24, attn_implementation=attention)
    return export.decoder(_scrambled(transformers.GPT2LMHeadModel(config)))


def _llama(attention: str) -> export.Example:
    sizes = TRANSFORMER | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.LlamaConfig(**sizes, attn_implementation=attention)
    return export.decoder(_scrambled(transformers.LlamaForCausalLM(config)))


def _resnet(_: str) -> export.Example:
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1], num_labels=5
    )
    model = _scrambled(transformers.ResNetForImageClassification(config))
    return export.vision(export.calibrated(model, 2 * IMAGE), 2 * IMAGE)


def _strip(model: onnx.ModelProto) -> None:
    """Drops the stack traces, which name the exporting machine's files, and the inferred shapes."""
    graph = model.graph
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def _make(name: str) -> None:
    file = zoo.TINY / f"{name}.onnx"
    family, *options = name.split("-")
    source = f"tiny-{name.rpartition('-')[0]}"
    families: dict[str, Callable[[str], export.Example]] = {
        "bert": _bert, "vit": _vit, "gpt2": _gpt2, "llama": _llama, "resnet": _resnet
    }  # fmt: skip
    torch.manual_seed(0)
    if options[-1] == "f16":
        convert.to_f16(zoo.path(source), file)
    elif options[-1] == "int8":
        convert.to_dynamic_int8(zoo.path(source), file)
    elif options[-1] == "qdq":
        convert.to_qdq(zoo.path(source), file, [zoo.inputs(source, batch=8)])
    else:
        export.export(families[family](options[0]), options[-1], file)
    model = onnx.load(file)
    _strip(model)
    onnx.save(model, file)
    file.with_name(f"{file.name}.data").unlink(missing_ok=True)


NAMES = [
    *(
        f"{family}-{attention}-{exporter}"
        for exporter in ("traced", "dynamo")
        for family in ("bert", "gpt2", "llama", "vit")
        for attention in ("sdpa", "eager")
    ),
    "resnet-traced",
    "resnet-dynamo",
    "resnet-traced-qdq",
    "bert-sdpa-traced-f16",
    "bert-sdpa-traced-int8",
]

if __name__ == "__main__":
    for wanted in sys.argv[1:] or NAMES:
        _make(wanted)
