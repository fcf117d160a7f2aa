"""Architectures at their published sizes, with seeded weights: for timing, not for answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch import nn

from models import export
from models.export import BATCH, LENGTH, Example

VOCABULARY = 30000


def _image(model: Any, size: int = 224, outputs: tuple[str, ...] = ("logits",)) -> Example:
    return export.vision(export.calibrated(model, size), size, outputs)


def _classifier(config: Any, size: int = 224) -> Example:
    config.num_labels = 1000
    return _image(hf.AutoModelForImageClassification.from_config(config), size)


def _text(config: Any) -> Example:
    return export.encoder(hf.AutoModel.from_config(config), token_types=False)


def _translator(config: Any) -> Example:
    config.use_cache = False
    example = _text(config)
    inputs = example.inputs | {"decoder_input_ids": torch.ones(BATCH, LENGTH, dtype=torch.int64)}
    model = example.module.model
    return export.simple(model, inputs, ["last_hidden_state"], "batch", "length")


def _plain(module: nn.Module, name: str, example: torch.Tensor, *axes: str) -> Example:
    return Example(module, {name: example}, ["logits"], {name: dict(enumerate(axes))})


def _plain_image(module: nn.Module, size: int) -> Example:
    pixels = torch.randn(BATCH, 3, size, size)
    return _plain(export.calibrated(module, size), "pixel_values", pixels, "batch")


class Tagger(nn.Module):
    """A label for each token, from two recurrent layers."""

    def __init__(self, kind: type[nn.LSTM | nn.GRU], width: int, both_ways: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = kind(width, width, 2, batch_first=True, bidirectional=both_ways)
        self.head = nn.Linear(width * (2 if both_ways else 1), 48)

    def forward(self, ids: torch.Tensor) -> Any:
        return self.head(self.layers(self.embedding(ids))[0])


def _tagger(kind: type[nn.LSTM | nn.GRU], width: int, both_ways: bool) -> Example:
    ids = torch.ones(1, LENGTH, dtype=torch.int64)
    return _plain(Tagger(kind, width, both_ways), "input_ids", ids, "batch", "length")


def _layer(inputs: int, outputs: int, size: int, stride: int = 1, gate: Any = nn.ReLU) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), gate())


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(_layer(inputs, outputs, 3), _layer(outputs, outputs, 3))

        self.down = nn.ModuleList(map(pair, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(pair(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> Any:
        skips: list[torch.Tensor] = []
        for block in self.down:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class SplitStage(nn.Module):
    """A YOLO stage: half of the channels pass through residual blocks, and every step is kept."""

    def __init__(self, inputs: int, width: int, blocks: int) -> None:
        super().__init__()
        half = width // 2
        self.shrink = _layer(inputs, width, 3, 2, nn.SiLU)
        self.enter = _layer(width, width, 1, gate=nn.SiLU)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(_layer(half, half, 3, gate=nn.SiLU) for _ in range(2)))
            for _ in range(blocks)
        )
        self.leave = _layer((2 + blocks) * half, width, 1, gate=nn.SiLU)

    def forward(self, x: torch.Tensor) -> Any:
        parts = list(self.enter(self.shrink(x)).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """One stage in the manner of YOLO, with a feature pyramid and heads at three scales."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_layer(3, 16, 3, 2, nn.SiLU), SplitStage(16, 32, 1))
        self.stages = nn.ModuleList(
            SplitStage(n, 2 * n, k) for n, k in ((32, 2), (64, 2), (128, 1))
        )
        self.merge = nn.ModuleList(_layer(3 * n, n, 1, gate=nn.SiLU) for n in (128, 64))
        self.heads = nn.ModuleList(
            nn.Sequential(_layer(n, 80, 3, gate=nn.SiLU), nn.Conv2d(80, 84, 1))
            for n in (256, 128, 64)
        )

    def forward(self, x: torch.Tensor) -> Any:
        scales = [self.stem(x)]
        for stage in self.stages:
            scales.append(stage(scales[-1]))
        pyramid = [scales.pop()]
        for merge in self.merge:
            larger = nn.functional.interpolate(pyramid[-1], scale_factor=2.0)
            pyramid.append(merge(torch.cat([larger, scales.pop()], 1)))
        found = [head(x).flatten(2) for head, x in zip(self.heads, pyramid, strict=True)]
        return torch.cat(found, 2).sigmoid()


class Fire(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.squeeze = _layer(inputs, width // 8, 1)
        self.branches = nn.ModuleList(_layer(width // 8, width // 2, size) for size in (1, 3))

    def forward(self, x: torch.Tensor) -> Any:
        x = self.squeeze(x)
        return torch.cat([branch(x) for branch in self.branches], 1)


def _squeezenet() -> Example:
    layers, inputs = [_layer(3, 64, 3, 2)], 64
    for widths in ((128, 128), (256, 256), (384, 384, 512, 512)):
        layers.append(nn.MaxPool2d(3, 2))
        for width in widths:
            layers.append(Fire(inputs, width))
            inputs = width
    layers += [_layer(inputs, 1000, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return _plain_image(nn.Sequential(*layers), 224)


def _efficientnet() -> Example:
    config = hf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    config.num_labels = 1000
    model = hf.EfficientNetForImageClassification(config)
    # Its own pool has a window far wider than the image, which OpenVINO refuses.
    model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)
    return _image(model)


def _conformer() -> Example:
    config = hf.Wav2Vec2BertConfig(
        hidden_size=256, num_hidden_layers=8, num_attention_heads=4, intermediate_size=1024
    )
    inputs = {"input_features": torch.randn(BATCH, LENGTH, config.feature_projection_input_dim)}
    model = hf.AutoModel.from_config(config)
    return export.simple(model, inputs, ["last_hidden_state"], "batch", "length")


def _segmenter(config: Any, size: int) -> Example:
    config.num_labels = 21
    return _image(hf.AutoModelForSemanticSegmentation.from_config(config), size)


_SMALL = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
_MAKERS: dict[str, Callable[[], Example]] = {
    "efficientnet": _efficientnet,
    "convnext": lambda: _classifier(hf.ConvNextConfig(layer_scale_init_value=0.5)),
    "regnet": lambda: _classifier(
        hf.RegNetConfig(hidden_sizes=[64, 128, 320, 768], depths=[1, 3, 8, 2], groups_width=16)
    ),
    "squeezenet": _squeezenet,
    "swin": lambda: _classifier(hf.SwinConfig()),
    "mobilevit": lambda: _classifier(hf.MobileViTConfig(), 256),
    "segformer": lambda: _segmenter(hf.SegformerConfig(), 384),
    "unet": lambda: _plain_image(UNet(), 256),
    "yolo": lambda: _plain_image(Detector(), 416),
    "deberta": lambda: _text(
        hf.DebertaV2Config(
            vocab_size=VOCABULARY,
            num_attention_heads=6,
            relative_attention=True,
            position_buckets=256,
            pos_att_type=["p2c", "c2p"],
            position_biased_input=False,
            **_SMALL,
        )
    ),
    "t5": lambda: _translator(hf.T5Config()),
    "lstm": lambda: _tagger(nn.LSTM, 256, both_ways=True),
    "deeplab": lambda: _segmenter(hf.MobileNetV2Config(output_stride=16), 384),
    "pvt": lambda: _classifier(hf.PvtV2Config()),
    "levit": lambda: _image(hf.LevitForImageClassification(hf.LevitConfig(num_labels=1000))),
    "marian": lambda: _translator(
        hf.MarianConfig(
            vocab_size=VOCABULARY,
            pad_token_id=0,
            decoder_start_token_id=0,
            d_model=512,
            activation_function="swish",
            **{
                f"{side}_{field}": value
                for side in ("encoder", "decoder")
                for field, value in (("layers", 6), ("ffn_dim", 2048), ("attention_heads", 8))
            },
        )
    ),
    "conformer": _conformer,
    "gru": lambda: _tagger(nn.GRU, 384, both_ways=False),
}


def example(name: str) -> Example:
    torch.manual_seed(0)
    return _MAKERS[name]()
