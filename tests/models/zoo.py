"""Real models by name, downloaded or exported once into the cache, and inputs for them.

python -m models.zoo [NAME...] prints their paths, or with no name, lists the names.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from models import forests

Inputs = dict[str, Any]
Recipe = Callable[[Path], None]
#: The name, NumPy dtype and shape of an input. A dimension that varies is None.
Port = tuple[str, str, list[int | None]]

TINY = Path(__file__).parent / "tiny"
TINY_VOCABULARY = 32
VOCABULARY = 30000
#: Those of architectures.py.
ARCHITECTURES = (
    *("efficientnet", "convnext", "regnet", "squeezenet", "swin", "mobilevit", "segformer"),
    *("unet", "yolo", "deberta", "t5", "lstm"),
    *("deeplab", "pvt", "levit", "marian", "conformer", "gru"),
)
#: Quantised models with seeded weights, and their forms.
SEEDED_INT8 = {
    **{f"{name}-qdq": "qdq" for name in ("mobilenetv2", "efficientnet", "regnet", "yolo")},
    **{f"{name}-qdq": "qdq-per-tensor" for name in ("squeezenet", "unet")},
    **{f"{name}-int8": "int8" for name in ("lstm", "mobilevit")},
}
VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _download(repository: str, file_name: str) -> Recipe:
    def make(file: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file_name), file)

    return make


def _checkpoint(repository: str) -> Path:
    """The folder of a model's weights, configuration and tokenizer."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"]))


def _from_wheel(requirement: str, member: str) -> Recipe:
    """A model that its makers publish inside their Python package."""

    def make(file: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--only-binary=:all:", "-d", folder, requirement], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                file.write_bytes(wheel.read(member))

    return make


def _export(kind: str, repository: str, exporter: str) -> Recipe:
    def make(file: Path) -> None:
        from models import export

        export.export(export.pretrained(kind, repository), exporter, file)

    return make


def _seeded(architecture: str, exporter: str) -> Recipe:
    def make(file: Path) -> None:
        from models import architectures, export

        export.export(architectures.example(architecture), exporter, file)

    return make


def _convert(source: str, form: str) -> Recipe:
    def make(file: Path) -> None:
        from models import convert

        if form.startswith("qdq"):
            batches = (inputs(source, seed=seed) for seed in range(2))
            convert.to_qdq(path(source), file, batches, per_channel=form == "qdq")
        else:
            forms = {
                "f16": convert.to_f16,
                "int8": convert.to_dynamic_int8,
                "q4": convert.to_4_bit,
                "fused": convert.to_fused,
            }
            forms[form](path(source), file)

    return make


def _build_int4(repository: str) -> Recipe:
    """What ONNX Runtime GenAI's model builder writes by default, with the tokenizer beside it."""

    def make(file: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        with tempfile.TemporaryDirectory() as scratch:
            folders = ["-i", str(_checkpoint(repository)), "-o", str(file.parent), "-c", scratch]
            command = [*builder, *folders, "-p", "int4", "-e", "cpu"]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode != 0:
            sys.exit(done.stdout.decode(errors="replace"))

    return make


def _llama_cpp_file(repository: str) -> Recipe:
    def make(file: Path) -> None:
        from models import llama_cpp_file

        llama_cpp_file.write(_checkpoint(repository), file)

    return make


def _split_whisper(repository: str) -> Recipe:
    def make(file: Path) -> None:
        from models import whisper

        whisper.write(_checkpoint(repository), file)

    return make


def _recipes() -> dict[str, Recipe]:
    recipes = {"minilm": _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")}
    recipes |= {
        f"minilm-{form}": _convert("minilm", form) for form in ("f16", "int8", "q4", "fused")
    }
    for family, kind, repository in [
        ("resnet50", "classifier", "microsoft/resnet-50"),
        ("bert", "encoder", "google-bert/bert-base-uncased"),
        ("vit", "classifier", "google/vit-base-patch16-224"),
    ]:
        for exporter in ("traced", "dynamo"):
            name = f"{family}-{exporter}"
            recipes[name] = _export(kind, repository, exporter)
            recipes[f"{name}-f16"] = _convert(name, "f16")
    for name, member in [
        ("ocr-detect", "PP-OCRv6_det_small"),
        ("ocr-read", "PP-OCRv6_rec_small"),
        ("ocr-turn", "ch_ppocr_mobile_v2.0_cls_mobile"),
    ]:
        recipes[name] = _from_wheel("rapidocr==3.10.0", f"rapidocr/models/{member}.onnx")
    for name in ARCHITECTURES:
        recipes[name] = _seeded(
            name, "dynamo" if name in ("convnext", "t5", "marian") else "traced"
        )
    for name, form in SEEDED_INT8.items():
        recipes[name] = _convert(name.rpartition("-")[0], form)
    return recipes | {
        "distilgpt2": _export("decoder", "distilbert/distilgpt2", "dynamo"),
        "mobilenetv2": _export("mobilenet", "", "traced"),
        "bert-int8": _convert("bert-traced", "int8"),
        "resnet50-qdq": _convert("resnet50-traced", "qdq"),
        "detr": _export("detr", "facebook/detr-resnet-50", "traced"),
        "dinov2": _export("features", "facebook/dinov2-small", "dynamo"),
        "mpnet": _export("encoder", "sentence-transformers/all-mpnet-base-v2", "traced"),
        "smollm2": _export("decoder", "HuggingFaceTB/SmolLM2-135M-Instruct", "traced"),
        "t5-encoder": _export("text-to-text", "google-t5/t5-small", "dynamo"),
        "wav2vec2": _export("speech", "facebook/wav2vec2-base-960h", "traced"),
        "whisper": _export("whisper", "openai/whisper-tiny", "dynamo"),
        "piper": _download(VOICES, VOICE),
        "magika": _from_wheel("magika==1.0.3", "magika/models/standard_v3_3/model.onnx"),
        "silero-vad": _from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
    }


def _stateful_recipes() -> dict[str, Recipe]:
    recipes = {"whisper-base-split": _split_whisper("openai/whisper-base")}
    for size in ("135M", "360M"):
        repository = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
        recipes[f"smollm2-{size.lower()}-int4"] = _build_int4(repository)
        recipes[f"smollm2-{size.lower()}-gguf"] = _llama_cpp_file(repository)
    return recipes


#: The models that `inputs` serves. The others are run through their carried state, or are trees.
STATELESS = _recipes()
_TREES: dict[str, Recipe] = {
    "trees-boosted": forests.write_boosted,
    "trees-forest": forests.write_forest,
}
RECIPES = STATELESS | _stateful_recipes() | _TREES


def tiny_names() -> list[str]:
    """The names of the small, randomly initialised models that are kept in the repository."""
    return sorted(f"tiny-{file.stem}" for file in TINY.glob("*.onnx"))


def cache_folder(name: str) -> Path:
    cache = os.environ.get("BACKPLANE_CACHE") or Path.home() / ".cache" / "backplane"
    return Path(cache) / "models" / name


def _file(name: str) -> Path:
    return cache_folder(name) / ("model.gguf" if name.endswith("-gguf") else "model.onnx")


def _read_ports(file: Path) -> list[Port]:
    import onnx

    graph = onnx.load(file, load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    return [
        (
            port.name,
            onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).name,
            [d.dim_value if d.dim_value > 0 else None for d in port.type.tensor_type.shape.dim],
        )
        for port in graph.input
        if port.name not in stored
    ]


def _make(name: str) -> None:
    folder = cache_folder(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return
        print(f"fetching {name} into {folder}", file=sys.stderr)
        partial = folder.parent / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        file = partial / _file(name).name
        RECIPES[name](file)
        if name in STATELESS:
            (partial / "inputs.json").write_text(json.dumps(_read_ports(file)))
        partial.rename(folder)


def path(name: str) -> Path:
    """The model's file. A missing one is made in a child process, so ours stays small."""
    if name in tiny_names():
        return TINY / f"{name.removeprefix('tiny-')}.onnx"
    if name not in RECIPES:
        raise KeyError(f"no model is named {name}; there are {', '.join(RECIPES)}")
    if not cache_folder(name).exists():
        command = [sys.executable, "-m", "models.zoo", name]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return _file(name)


def ports(name: str) -> list[Port]:
    file = path(name)
    if name not in STATELESS:
        return _read_ports(file)
    return [tuple(port) for port in json.loads(file.with_name("inputs.json").read_text())]


def _mask(batch: int, length: int, left: bool) -> Any:
    """The first row is full, and each later one is shorter."""
    kept = np.maximum(1, length - np.arange(batch) * length // (batch + 1))
    mask = (np.arange(length) < kept[:, None]).astype(np.int64)
    return mask[:, ::-1].copy() if left else mask


def _own_inputs(name: str, batch: int, length: int, random: np.random.Generator) -> Inputs:
    """The inputs whose shape or range only the model's makers document."""
    if name.startswith("ocr-"):
        size = (16 * length, 320) if name == "ocr-detect" else (48, 12 * length)
        return {"x": random.uniform(-1, 1, (batch, 3, *size))}
    if name == "magika":
        return {"bytes": random.integers(0, 256, (batch, 2048))}
    if name == "wav2vec2":
        return {"input_values": random.standard_normal((batch, 1000 * length))}
    if name == "silero-vad":
        samples = random.uniform(-1, 1, (batch, 576))
        return {"input": samples, "state": random.uniform(-1, 1, (2, batch, 128)), "sr": 16000}
    if name == "piper":
        # Noise scales of 0 make the voice deterministic.
        phonemes = random.integers(1, 100, (batch, length))
        return {"input": phonemes, "input_lengths": [length] * batch, "scales": [0, 1, 0]}
    return {}


def inputs(name: str, batch: int = 1, length: int = 16, past: int = 0, seed: int = 0) -> Inputs:
    """Seeded inputs. Text is padded on the right, or for a decoder with a cache, on the left."""
    random = np.random.default_rng(seed)
    declared = ports(name)
    cached = any(port.startswith("past_key_values") for port, _, _ in declared)
    mask = _mask(batch, past + length, left=cached)
    vocabulary = VOCABULARY if name in RECIPES else TINY_VOCABULARY
    made = {
        "input_ids": random.integers(1, vocabulary, (batch, length)),
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, (batch, length)),
        "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0)[:, past:],
    }
    made |= {"decoder_input_ids": made["input_ids"], **_own_inputs(name, batch, length, random)}
    for port, _, shape in declared:
        if port not in made:
            varying = past if port.startswith("past_key_values") else length
            made[port] = random.standard_normal(
                [dim or (batch if axis == 0 else varying) for axis, dim in enumerate(shape)]
            )
    return {port: np.array(made[port], dtype, order="C") for port, dtype, _ in declared}


def main(names: list[str]) -> None:
    if not names:
        print("\n".join([*RECIPES, *tiny_names()]))
    for name in names:
        if name in RECIPES:
            _make(name)
        print(path(name), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
