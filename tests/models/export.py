"""Exports transformers' models with either of PyTorch's ONNX exporters."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

TRACED_OPSET = 17
BATCH, LENGTH, PAST = 2, 7, 3


@dataclass
class Example:
    """A module that takes tensors by position, with the names of its ports and varying axes."""

    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    outputs: list[str]
    axes: dict[str, dict[int, str]] = field(default_factory=dict)


class Positional(torch.nn.Module):
    """Calls a model with named arguments, and picks fields of its result."""

    def __init__(self, model: Any, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


class WithCache(torch.nn.Module):
    """A decoder whose keys and values go in and out as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = tensors
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, key, value in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(key, value)
            layer.keys, layer.values = key, value
        logits = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return (logits, *(part for layer in cache.layers for part in (layer.keys, layer.values)))


def _padded_mask(length: int) -> torch.Tensor:
    mask = torch.ones(BATCH, length, dtype=torch.int64)
    mask[1, -1] = 0
    return mask


def simple(model: Any, inputs: dict[str, torch.Tensor], outputs: list[str], *axes: str) -> Example:
    """An example whose inputs all share the leading axes named."""
    module = Positional(model, list(inputs), outputs)
    return Example(module, inputs, outputs, {name: dict(enumerate(axes)) for name in inputs})


def encoder(model: Any, token_types: bool = True) -> Example:
    inputs = {
        "input_ids": torch.ones(BATCH, LENGTH, dtype=torch.int64),
        "attention_mask": _padded_mask(LENGTH),
    }
    if token_types:
        inputs["token_type_ids"] = torch.zeros(BATCH, LENGTH, dtype=torch.int64)
    return simple(model, inputs, ["last_hidden_state"], "batch", "length")


def vision(model: Any, size: int = 224, outputs: tuple[str, ...] = ("logits",)) -> Example:
    inputs = {"pixel_values": torch.randn(BATCH, 3, size, size)}
    return simple(model, inputs, list(outputs), "batch")


def decoder(model: Any) -> Example:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    inputs = {
        "input_ids": torch.ones(BATCH, LENGTH, dtype=torch.int64),
        "attention_mask": _padded_mask(PAST + LENGTH),
        "position_ids": torch.arange(PAST, PAST + LENGTH).repeat(BATCH, 1),
    }
    example = Example(WithCache(model), inputs, ["logits"])
    example.axes = {name: {0: "batch", 1: "length"} for name in inputs}
    example.axes["attention_mask"][1] = "total"
    for layer in range(config.num_hidden_layers):
        for part in ("key", "value"):
            inputs[f"past_key_values.{layer}.{part}"] = torch.randn(BATCH, heads, PAST, size)
            example.axes[f"past_key_values.{layer}.{part}"] = {0: "batch", 2: "past"}
            example.outputs.append(f"present.{layer}.{part}")
    return example


def export(example: Example, exporter: str, file: Path, **options: Any) -> None:
    """Writes `file` with the "traced" or the "dynamo" exporter."""
    options |= {"input_names": list(example.inputs), "output_names": example.outputs}
    if exporter == "dynamo":
        shapes = tuple(example.axes[name] for name in example.inputs)
        options |= {"dynamo": True, "dynamic_shapes": (shapes,), "verbose": False}
    else:
        options |= {"dynamo": False, "dynamic_axes": example.axes, "opset_version": TRACED_OPSET}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(example.module.eval(), tuple(example.inputs.values()), file, **options)


def pretrained(kind: str, repository: str) -> Example:
    """The example for a model of the Hugging Face hub."""
    if kind == "encoder":
        model = transformers.AutoModel.from_pretrained(repository)
        return encoder(model, getattr(model.config, "type_vocab_size", 0) > 1)
    if kind == "classifier":
        return vision(transformers.AutoModelForImageClassification.from_pretrained(repository))
    if kind == "decoder":
        causal = transformers.AutoModelForCausalLM
        return decoder(causal.from_pretrained(repository, dtype=torch.float32))
    if kind == "text-to-text":
        return encoder(transformers.AutoModelForTextEncoding.from_pretrained(repository), False)
    if kind == "features":
        model = transformers.AutoModel.from_pretrained(repository)
        return vision(model, outputs=("last_hidden_state",))
    if kind == "speech":
        model = transformers.AutoModelForCTC.from_pretrained(repository)
        inputs = {"input_values": torch.randn(BATCH, 4000)}
        return simple(model, inputs, ["logits"], "batch", "samples")
    if kind == "whisper":
        return _whisper(repository)
    if kind == "detr":
        return vision(_detr(repository), outputs=("logits", "pred_boxes"))
    if kind == "mobilenet":
        return vision(_mobilenet())
    raise ValueError(f"no way to export a model of kind {kind}")


def calibrated(model: Any, size: int) -> Any:
    """Gives a new CNN's batch norms real statistics, without which its activations vanish."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    return model.eval()


def _mobilenet() -> Any:
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1001)
    return calibrated(transformers.MobileNetV2ForImageClassification(config), 224)


def _whisper(repository: str) -> Example:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repository)
    model.config.use_cache = False
    inputs = {
        "input_features": torch.randn(BATCH, model.config.num_mel_bins, 3000),
        "decoder_input_ids": torch.ones(BATCH, LENGTH, dtype=torch.int64),
    }
    example = simple(model, inputs, ["logits"], "batch")
    example.axes["decoder_input_ids"][1] = "length"
    return example


#: From the names of timm's ResNet to those of transformers' own, which saves depending on timm.
_BACKBONE_NAMES = [
    (r"model\.conv1", "model.embedder.embedder.convolution"),
    (r"model\.bn1", "model.embedder.embedder.normalization"),
    (r"\.downsample\.0", ".shortcut.convolution"),
    (r"\.downsample\.1", ".shortcut.normalization"),
    *((rf"\.conv{i + 1}", f".layer.{i}.convolution") for i in range(3)),
    *((rf"\.bn{i + 1}", f".layer.{i}.normalization") for i in range(3)),
    *((rf"\.layer{i + 1}", f".encoder.stages.{i}.layers") for i in range(4)),
]


def _detr(repository: str) -> Any:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = {}
    for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
        for pattern, replacement in _BACKBONE_NAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    model, loading = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise ValueError(f"{repository} has no weights for {loading['missing_keys']}")
    return model
