"""The workloads."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

STREAM_LENGTHS = range(8, 257)
#: One pass over the stream takes every tenth length, and the next pass starts one further on.
STREAM_STEP = 10
DECODED_TOKENS = 128
#: The row that calls one op instead of running a model, and its calls in a pass.
EAGER = "eager"
EAGER_CALLS = 1000
#: A pass over trees scores at least this many different rows.
TREE_ROWS = 1000
#: The group of well-known f32 models. Only these are also run at bf16, and drawn.
COMMON = "f32"
#: What a language row decodes after its prompt.
REPLY_TOKENS = 16


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    #: A name in the zoo.
    model: str
    batch: int = 1
    length: int = 128
    kind: Literal["fixed", "stream", "decode", "trees"] = "fixed"
    #: How the file keeps its weights.
    stored: Literal["f32", "f16", "int8", "int4"] = "f32"
    #: The title of its table, which has a mean of its own.
    group: str = COMMON
    #: How many fresh processes the time to first result is the median of, in a full run.
    starts: int = 1
    #: Otherwise it runs only when it is named.
    by_default: bool = True


@dataclass(frozen=True)
class LanguageRow:
    name: str
    title: str
    #: A name in the zoo, less the form of its file.
    model: str
    prompt: int

    @property
    def capacity(self) -> int:
        """What the row needs, in the steps of 256 tokens that llama.cpp allows."""
        return (self.prompt + REPLY_TOKENS + 255) // 256 * 256


_TUNED = "f32, architectures that the kernels were tuned on"
_HELD_OUT = "f32, architectures left out of the tuning"
_INT8 = "int8 files"
_NARROW = "f16 and 4-bit files"
_NAMED = "Other vision and speech models"

_OTHERS = {
    "detr": "DETR",
    "ocr-detect": "PP-OCR detection, 512x320",
    "ocr-read": "PP-OCR recognition, 48x384",
    "magika": "Magika",
    "piper": "Piper, 32 phonemes",
    "silero-vad": "Silero VAD",
    "wav2vec2": "wav2vec2, 2 seconds",
    "whisper": "Whisper tiny",
}

TUNED = {
    "efficientnet": "EfficientNet-B0",
    "convnext": "ConvNeXt-T",
    "regnet": "RegNetY-800MF",
    "squeezenet": "SqueezeNet 1.1",
    "swin": "Swin-T",
    "mobilevit": "MobileViT-S",
    "segformer": "SegFormer-B0, 384x384",
    "unet": "U-Net, 256x256",
    "yolo": "YOLO-style detector, 416x416",
    "deberta": "DeBERTa-v3, 6 layers, 1x128",
    "t5": "T5-small, both halves, 1x128",
    "lstm": "Two-way LSTM, 128 steps",
}
HELD_OUT = {
    "deeplab": "DeepLabV3, 384x384",
    "pvt": "PVTv2-B0",
    "levit": "LeViT-128S",
    "marian": "Marian, both halves, 1x128",
    "conformer": "Conformer, 128 frames",
    "gru": "GRU, 128 steps",
}
_QUANTIZED = {
    "mobilenetv2-qdq": "MobileNetV2, QDQ int8",
    "efficientnet-qdq": "EfficientNet-B0, QDQ int8",
    "regnet-qdq": "RegNetY-800MF, QDQ int8",
    "yolo-qdq": "YOLO-style detector, QDQ int8",
    "squeezenet-qdq": "SqueezeNet 1.1, QDQ int8 per tensor",
    "unet-qdq": "U-Net, QDQ int8 per tensor",
    "lstm-int8": "Two-way LSTM, dynamic int8",
    "mobilevit-int8": "MobileViT-S, dynamic int8",
}

ROWS = {
    row.name: row
    for row in [
        Row("minilm-16", "MiniLM 1x16", "minilm", length=16),
        Row("minilm-128", "MiniLM 1x128", "minilm"),
        Row("bert", "BERT-base 1x128", "bert-traced", starts=5),
        Row("vit", "ViT-B/16", "vit-dynamo"),
        Row("resnet50", "ResNet-50", "resnet50-traced"),
        Row("resnet50-8", "ResNet-50, batch 8", "resnet50-traced", 8),
        Row("mobilenetv2", "MobileNetV2", "mobilenetv2"),
        Row("stream", "MiniLM, lengths 8 to 256", "minilm", kind="stream"),
        Row("decode", "distilgpt2, 128 tokens", "distilgpt2", length=16, kind="decode"),
        Row("minilm-int8", "MiniLM 1x128, dynamic int8", "minilm-int8", stored="int8", group=_INT8),
        Row("bert-int8", "BERT-base 1x128, dynamic int8", "bert-int8", stored="int8", group=_INT8),
        Row("resnet50-qdq", "ResNet-50, QDQ int8", "resnet50-qdq", stored="int8", group=_INT8),
        Row("minilm-f16", "MiniLM 1x128, f16 file", "minilm-f16", stored="f16", group=_NARROW),
        Row("minilm-q4", "MiniLM 1x128, 4-bit weights", "minilm-q4", stored="int4", group=_NARROW),
        *(Row(name, title, name, group=_TUNED) for name, title in TUNED.items()),
        *(Row(name, title, name, group=_HELD_OUT) for name, title in HELD_OUT.items()),
        *(Row(name, title, name, stored="int8", group=_INT8) for name, title in _QUANTIZED.items()),
        Row("boosted", "Boosted, one call of 10,000 rows", "trees-boosted", 10_000, kind="trees"),
        Row("boosted-1", "Boosted, 1,000 calls of one row", "trees-boosted", kind="trees"),
        Row("forest", "Forest, one call of 10,000 rows", "trees-forest", 10_000, kind="trees"),
        Row("forest-1", "Forest, 1,000 calls of one row", "trees-forest", kind="trees"),
        Row(EAGER, "Add of 16 floats", model=""),
        *(
            Row(name, title, name, length=32, group=_NAMED, by_default=False)
            for name, title in _OTHERS.items()
        ),
    ]
}


@dataclass(frozen=True)
class Variant:
    """Backplane in another setting, which is held against plain Backplane."""

    title: str
    rows: tuple[str, ...]
    options: dict[str, str] = field(default_factory=dict)


VARIANTS = {
    "provider": Variant("Inside ONNX Runtime", ("minilm-128", "bert", "resnet50")),
    "isolated": Variant(
        "The cpu plugin in a child process",
        ("minilm-16", "minilm-128", "resnet50"),
        {"isolate": "cpu"},
    ),
    "onednn": Variant(
        "oneDNN beside our own kernels",
        ("minilm-16", "minilm-128", "bert", "resnet50", "mobilenetv2"),
        {"cpu.library": "onednn"},
    ),
}

LANGUAGE_ROWS = {
    row.name: row
    for row in [
        LanguageRow("135m-200", "SmolLM2 135M, 200 tokens", "smollm2-135m", 200),
        LanguageRow("135m-1300", "SmolLM2 135M, 1,300 tokens", "smollm2-135m", 1300),
        LanguageRow("360m-200", "SmolLM2 360M, 200 tokens", "smollm2-360m", 200),
        LanguageRow("360m-1300", "SmolLM2 360M, 1,300 tokens", "smollm2-360m", 1300),
    ]
}
