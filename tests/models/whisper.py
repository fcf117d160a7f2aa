"""Exports Whisper as an encoder, and a decoder whose caches go in and out as plain tensors."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from models.export import BATCH, LENGTH, PAST, Example, export

SETTINGS = ["config.json", "generation_config.json", "tokenizer.json"]


class Encoder(torch.nn.Module):
    """From a spectrogram to the keys and values of each of the decoder's cross-attentions."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.model

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, ...]:
        states = self.model.encoder(features).last_hidden_state
        attentions = [layer.encoder_attn for layer in self.model.decoder.layers]
        return tuple(
            project(states).view(-1, states.shape[1], each.num_heads, each.head_dim).transpose(1, 2)
            for each in attentions
            for project in (each.k_proj, each.v_proj)
        )


def _cache(tensors: list[torch.Tensor]) -> Any:
    cache = transformers.DynamicCache()
    for key, value in zip(tensors[::2], tensors[1::2], strict=True):
        layer = transformers.DynamicLayer()
        layer.lazy_initialization(key, value)
        layer.keys, layer.values = key, value
        cache.layers.append(layer)
    return cache


class Decoder(torch.nn.Module):
    """Takes the self-attentions' caches and then the cross-attentions', and returns the former."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, positions, *past = tensors
        own, cross = _cache(past[: len(past) // 2]), _cache(past[len(past) // 2 :])
        # Cross-attention runs only if the encoder's states are given, though it reads its cache.
        unread = torch.zeros(1, 1, self.model.config.d_model)
        states = self.model.model.decoder(
            input_ids=ids,
            position_ids=positions,
            encoder_hidden_states=unread,
            past_key_values=transformers.EncoderDecoderCache(own, cross),
        ).last_hidden_state
        presents = (part for layer in own.layers for part in (layer.keys, layer.values))
        return (self.model.proj_out(states), *presents)


def write(checkpoint: Path, file: Path) -> None:
    """Writes the decoder to `file`, and encoder.onnx and the model's settings beside it."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(checkpoint)
    config = model.config

    def names(prefix: str, side: str) -> list[str]:
        layers = range(config.decoder_layers)
        return [f"{prefix}.{i}.{side}.{part}" for i in layers for part in ("key", "value")]

    features = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
    encoder = Example(Encoder(model), {"input_features": features}, names("present", "encoder"))
    export(encoder, "traced", file.with_name("encoder.onnx"))

    inputs = {
        "input_ids": torch.ones(BATCH, LENGTH, dtype=torch.int64),
        "position_ids": torch.arange(PAST, PAST + LENGTH).repeat(BATCH, 1),
    }
    axes = {name: {0: "batch", 1: "length"} for name in inputs}
    heads = config.decoder_attention_heads
    for side, length in [("decoder", PAST), ("encoder", config.max_source_positions)]:
        for name in names("past_key_values", side):
            inputs[name] = torch.randn(BATCH, heads, length, config.d_model // heads)
            axes[name] = {0: "batch", 2: "past"} if side == "decoder" else {0: "batch"}
    outputs = ["logits", *names("present", "decoder")]
    export(Example(Decoder(model), inputs, outputs, axes), "traced", file)
    for name in SETTINGS:
        shutil.copyfile(checkpoint / name, file.with_name(name))
