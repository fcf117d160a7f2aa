"""Seeded PyTorch models, and their export. Importing this file imports PyTorch."""

import importlib
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from torch import nn

DTYPES = {"f32": torch.float32, "f16": torch.float16}
#: The batch of the inputs that come with a model.
BATCH = 2
Inputs = dict[str, Any]


class FirstOutput(nn.Module):
    def __init__(self, model: Any, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *tensors: Any) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.fixed)[0]


class Assorted(nn.Module):
    """The ops of vision, speech and text models that the other models lack."""

    def __init__(self) -> None:
        super().__init__()
        self.grouped = nn.Conv2d(8, 16, 3, padding=1, groups=2, padding_mode="reflect")
        self.up = nn.ConvTranspose2d(16, 16, 4, stride=2, padding=1)
        self.flow = nn.Conv2d(16, 2, 1)
        self.lstm = nn.LSTM(16, 24, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(48, 32, batch_first=True)

    def forward(self, x: Any) -> Any:
        x = self.up(self.grouped(x).relu())
        grid = self.flow(x).tanh().permute(0, 2, 3, 1)
        x = nn.functional.grid_sample(x, grid, align_corners=False)
        x = self.gru(self.lstm(x.mean(2).transpose(1, 2))[0])[0].cumsum(1)
        places = torch.arange(7, -1, -1).expand(x.shape[0], x.shape[1], 8)
        return x.scatter(2, places, x.topk(8).values)


def text_encoder(name: str, tiny: bool, sizes: dict[str, Any]) -> tuple[Any, Inputs]:
    if name == "minilm" and not tiny:
        sizes = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
    ids = torch.randint(1, 1000, (BATCH, 8 if tiny else 128))
    mask = torch.ones_like(ids)
    mask[:, -3:] = 0
    model = hf.BertModel(hf.BertConfig(**sizes), add_pooling_layer=False)
    return model, {"input_ids": ids, "attention_mask": mask}


def resnet(tiny: bool, pixels: Any) -> Any:
    stages = {"depths": [1, 1], "hidden_sizes": [16, 32], "embedding_size": 8} if tiny else {}
    model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000, **stages))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():  # Without real statistics, the activations grow past f16's range.
        model.train()(torch.cat([pixels, torch.randn_like(pixels)]))
    return model


def whisper(tiny: bool) -> tuple[Any, Inputs]:
    sizes: dict[str, Any] = {"d_model": 24, "max_source_positions": 16} if tiny else {}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1} if tiny else {}
    config = hf.WhisperConfig(**sizes)
    sound = torch.randn(BATCH, config.num_mel_bins, 2 * config.max_source_positions)
    inputs = {"input_features": sound, "decoder_input_ids": torch.randint(1, 1000, (BATCH, 6))}
    inputs["decoder_attention_mask"] = torch.ones_like(inputs["decoder_input_ids"])
    return hf.WhisperModel(config), inputs


def make(name: str, tiny: bool) -> tuple[Any, Inputs]:
    """A model in f32 on the CPU, which gives one tensor, and its inputs."""
    torch.manual_seed(0)
    if name == "assorted":
        return Assorted().eval(), {"x": torch.randn(BATCH, 8, 6, 6)}
    sizes: dict[str, Any] = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2}
    sizes = sizes | {"intermediate_size": 64} if tiny else {}
    side = 32 if tiny else 224
    inputs = {"pixel_values": torch.randn(BATCH, 3, side, side)}
    if name == "resnet50":
        model = resnet(tiny, inputs["pixel_values"])
    elif name == "vit":
        config = hf.ViTConfig(num_labels=1000, image_size=side, **sizes)
        model = hf.ViTForImageClassification(config)
    elif name == "segformer":
        stages: dict[str, Any] = {"depths": [1] * 4, "hidden_sizes": [8, 16, 40, 64]}
        segformer = hf.SegformerConfig(num_labels=21, **(stages if tiny else {}))
        model = hf.SegformerForSemanticSegmentation(segformer)
    elif name == "whisper":
        model, inputs = whisper(tiny)
        return FirstOutput(model, list(inputs), use_cache=False).eval(), inputs
    else:
        model, inputs = text_encoder(name, tiny, sizes)
    return FirstOutput(model, list(inputs)).eval(), inputs


def converted(inputs: Inputs, dtype: str, device: str) -> Inputs:
    return {
        name: x.to(device, DTYPES[dtype] if x.is_floating_point() else x.dtype)
        for name, x in inputs.items()
    }


def export(model: Any, inputs: Inputs, file: Path) -> None:
    """With the tracing exporter, and a batch that may vary."""
    # This is the exporter's one use of the onnx package, and it changes nothing in these models.
    for home in ("torch.onnx._internal.torchscript_exporter", "torch.onnx._internal"):
        try:
            steps: Any = importlib.import_module(f"{home}.onnx_proto_utils")
        except ImportError:
            continue
        steps._add_onnxscript_fn = lambda proto, _opsets: proto
    # For a masked SDPA in f16, this exporter writes an ill-typed graph.
    if isinstance(model, FirstOutput):
        model.model.set_attn_implementation("eager")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            str(file),
            input_names=list(inputs),
            dynamic_axes={name: {0: "batch"} for name in inputs},
            opset_version=17,
            dynamo=False,
        )
