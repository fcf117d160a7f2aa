"""Tiny models of many architectures, with seeded weights, exported once into the cache.

python -m models.miniatures [NAME...] exports them with both exporters, and prints their paths.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import nn

from models import export, zoo
from models.export import BATCH, LENGTH, Example

EXPORTERS = ("traced", "dynamo")
WIDTH, WORDS = 16, 32
ENCODER: dict[str, Any] = {
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
ENCODER_DECODER: dict[str, Any] = {"d_model": WIDTH} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in [("layers", 1), ("attention_heads", 2), ("ffn_dim", WIDTH)]
}


class UNet(nn.Module):
    """One level, with the ways of padding, normalising and enlarging that image models use."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(8, affine=True),
            nn.PReLU(8),
        )
        self.pool = nn.MaxPool2d(2, return_indices=True)
        self.deep = nn.Sequential(
            nn.PixelUnshuffle(2),
            nn.Conv2d(32, 32, 3, padding=1, groups=4, padding_mode="circular"),
            nn.GroupNorm(4, 32),
            nn.Mish(),
            nn.PixelShuffle(2),
        )
        self.up = nn.ConvTranspose2d(8, 8, 3, stride=2, padding=1, output_padding=1)
        self.head = nn.Sequential(nn.LocalResponseNorm(3), nn.Conv2d(24, 5, 1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skip = self.stem(image)
        deep = self.deep(self.pool(skip)[0])
        enlarged = nn.functional.interpolate(deep, scale_factor=2.0)
        return self.head(torch.cat([skip, self.up(deep), enlarged], 1))


class Crnn(nn.Module):
    """A reader of text lines."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(4))
        self.lstm = nn.LSTM(WIDTH, 12, num_layers=2, bidirectional=True)
        self.head = nn.Linear(24, WORDS)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        columns = self.features(image).flatten(1, 2).permute(2, 0, 1)
        return self.head(self.lstm(columns)[0]).log_softmax(-1)


class Denoiser(nn.Module):
    """Masks a spectrogram."""

    def __init__(self) -> None:
        super().__init__()
        self.window = nn.Parameter(torch.hann_window(32))
        self.gru = nn.GRU(17, WIDTH, batch_first=True)
        self.mask = nn.Linear(WIDTH, 17)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(samples, 32, 16, window=self.window, return_complex=False)
        level = spectrum.norm(dim=-1).log1p().transpose(1, 2)
        return level * self.mask(self.gru(level)[0]).sigmoid()


class GraphNetwork(nn.Module):
    """Passes messages between each point and its nearest neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.message = nn.Linear(3, 8)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        distances = (points[:, :, None] - points[:, None]).square().sum(-1)
        nearest = distances.topk(3, largest=False).indices
        messages = self.message(points).repeat_interleave(3, 1)
        targets = nearest.flatten(1)[..., None].expand_as(messages)
        received = torch.zeros_like(messages[:, ::3]).scatter_add(1, targets, messages)
        degree = nn.functional.one_hot(nearest, points.shape[1]).sum((1, 2))
        return (received / degree[..., None]).sort(-1).values


class Variadic(nn.Module):
    """Takes its inputs as `export` describes them: as one tuple."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(*tensors)


def _plain(module: nn.Module, *shape: int) -> Example:
    return Example(Variadic(module), {"x": torch.randn(BATCH, *shape)}, ["y"], {"x": {0: "batch"}})


def _text(model: Any, outputs: list[str], *names: str) -> Example:
    inputs = {name: torch.randint(3, WORDS, (BATCH, LENGTH)) for name in ("input_ids", *names)}
    return export.simple(model, inputs, outputs, "batch")


def _segformer() -> Example:
    config = hf.SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, WIDTH],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[1, 1],
        decoder_hidden_size=WIDTH,
    )
    return export.vision(hf.SegformerForSemanticSegmentation(config), 32)


def _upernet() -> Example:
    backbone = hf.ConvNextConfig(
        num_stages=2, hidden_sizes=[8, WIDTH], depths=[1, 1], out_features=["stage1", "stage2"]
    )
    config = hf.UperNetConfig(
        backbone_config=backbone, hidden_size=8, pool_scales=[1, 2], use_auxiliary_head=False
    )
    return export.vision(hf.UperNetForSemanticSegmentation(config), 32)


def _depth_anything() -> Example:
    backbone = hf.Dinov2Config(
        **ENCODER | {"num_hidden_layers": 2},
        image_size=16,
        patch_size=8,
        out_indices=[1, 2],
        reshape_hidden_states=False,
    )
    config = hf.DepthAnythingConfig(
        backbone_config=backbone,
        patch_size=8,
        reassemble_hidden_size=WIDTH,
        reassemble_factors=[2, 1],
        neck_hidden_sizes=[8, 8],
        fusion_hidden_size=8,
        head_hidden_size=8,
        initializer_range=0.2,
    )
    return export.vision(hf.DepthAnythingForDepthEstimation(config), 32, ("predicted_depth",))


def _swin() -> Example:
    config = hf.SwinConfig(
        image_size=32, embed_dim=8, depths=[2, 1], num_heads=[1, 2], window_size=4, mlp_ratio=1.0
    )
    return export.vision(hf.SwinForImageClassification(config), 32)


def _rt_detr() -> Example:
    backbone = hf.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], layer_type="basic", out_indices=[1, 2]
    )
    config = hf.RTDetrConfig(
        **ENCODER_DECODER,
        backbone_config=backbone,
        encoder_hidden_dim=WIDTH,
        encoder_in_channels=[8, 8],
        feat_strides=[4, 8],
        encode_proj_layers=[1],
        decoder_in_channels=[WIDTH, WIDTH],
        num_feature_levels=2,
        num_queries=5,
        initializer_range=0.2,
    )
    return export.vision(hf.RTDetrForObjectDetection(config), 32, ("logits", "pred_boxes"))


def _clip() -> Example:
    config = hf.CLIPConfig(
        text_config=ENCODER | {"vocab_size": WORDS, "bos_token_id": 1, "eos_token_id": 2},
        vision_config=ENCODER | {"image_size": 16, "patch_size": 8},
        projection_dim=8,
    )
    inputs = {
        "input_ids": torch.randint(3, WORDS, (BATCH, LENGTH)),
        "pixel_values": torch.randn(BATCH, 3, 16, 16),
    }
    return export.simple(hf.CLIPModel(config), inputs, ["logits_per_image"], "batch")


def _bart() -> Example:
    config = hf.BartConfig(**ENCODER_DECODER, vocab_size=WORDS, use_cache=False)
    return _text(hf.BartForConditionalGeneration(config), ["logits"])


def _deberta() -> Example:
    config = hf.DebertaV2Config(
        **ENCODER,
        vocab_size=WORDS,
        relative_attention=True,
        position_buckets=4,
        max_position_embeddings=16,
        pos_att_type=["p2c", "c2p"],
    )
    return _text(hf.DebertaV2Model(config), ["last_hidden_state"])


def _wavlm() -> Example:
    config = hf.WavLMConfig(
        **ENCODER,
        conv_dim=[8, 8],
        conv_stride=[5, 2],
        conv_kernel=[10, 3],
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
    )
    inputs = {"input_values": torch.randn(BATCH, 200)}
    return export.simple(hf.WavLMForCTC(config), inputs, ["logits"], "batch")


def _hifigan() -> Example:
    config = hf.SpeechT5HifiGanConfig(
        model_in_dim=8,
        upsample_initial_channel=WIDTH,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]],
        initializer_range=0.2,
    )
    return _plain(hf.SpeechT5HifiGan(config), 9, 8)


BUILDERS: dict[str, Callable[[], Example]] = {
    "bart": _bart,
    "clip": _clip,
    "crnn": lambda: _plain(Crnn(), 3, 16, 24),
    "deberta": _deberta,
    "denoiser": lambda: _plain(Denoiser(), 96),
    "depth-anything": _depth_anything,
    "graph-network": lambda: _plain(GraphNetwork(), 9, 3),
    "hifigan": _hifigan,
    "rt-detr": _rt_detr,
    "segformer": _segformer,
    "swin": _swin,
    "unet": lambda: _plain(UNet(), 3, 16, 16),
    "upernet": _upernet,
    "wavlm": _wavlm,
}


def exported(name: str, exporter: str) -> tuple[Path, zoo.Inputs]:
    """The model's file, and the inputs that it was exported with."""
    folder = zoo.cache_folder(f"{name}-tiny-{exporter}")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        example = BUILDERS[name]()
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch) / "model"
            partial.mkdir()
            export.export(example, exporter, partial / "model.onnx")
            arrays: zoo.Inputs = {port: x.numpy() for port, x in example.inputs.items()}
            np.savez(partial / "inputs.npz", **arrays)
            partial.rename(folder)
    return folder / "model.onnx", dict(np.load(folder / "inputs.npz"))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or BUILDERS:
        for each in EXPORTERS:
            print(exported(chosen, each)[0], flush=True)
