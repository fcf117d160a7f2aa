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
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, Any]
Recipe = Callable[[Path], None]
#: The name, NumPy dtype and shape of an input. A dimension that varies is None.
Port = tuple[str, str, list[int | None]]

TINY = Path(__file__).parent / "tiny"
TINY_VOCABULARY = 32
VOCABULARY = 30000


def _download(repository: str, file_name: str) -> Recipe:
    def make(file: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file_name), file)

    return make


def _export(kind: str, repository: str, exporter: str) -> Recipe:
    def make(file: Path) -> None:
        from models import export

        export.export(export.pretrained(kind, repository), exporter, file)

    return make


def _convert(source: str, form: str) -> Recipe:
    def make(file: Path) -> None:
        from models import convert

        if form == "qdq":
            convert.to_qdq(path(source), file, (inputs(source, seed=seed) for seed in range(2)))
        else:
            forms = {"f16": convert.to_f16, "int8": convert.to_dynamic_int8, "q4": convert.to_4_bit}
            forms[form](path(source), file)

    return make


def _recipes() -> dict[str, Recipe]:
    recipes = {"minilm": _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")}
    recipes |= {f"minilm-{form}": _convert("minilm", form) for form in ("f16", "int8", "q4")}
    for family, kind, repository in [
        ("resnet50", "classifier", "microsoft/resnet-50"),
        ("bert", "encoder", "google-bert/bert-base-uncased"),
        ("vit", "classifier", "google/vit-base-patch16-224"),
    ]:
        for exporter in ("traced", "dynamo"):
            name = f"{family}-{exporter}"
            recipes[name] = _export(kind, repository, exporter)
            recipes[f"{name}-f16"] = _convert(name, "f16")
    return recipes | {
        "distilgpt2": _export("decoder", "distilbert/distilgpt2", "dynamo"),
        "mobilenetv2": _export("mobilenet", "", "traced"),
        "bert-int8": _convert("bert-traced", "int8"),
        "resnet50-qdq": _convert("resnet50-traced", "qdq"),
    }


RECIPES = _recipes()


def tiny_names() -> list[str]:
    """The names of the small, randomly initialised models that are kept in the repository."""
    return sorted(f"tiny-{file.stem}" for file in TINY.glob("*.onnx"))


def _folder(name: str) -> Path:
    cache = os.environ.get("BACKPLANE_CACHE") or Path.home() / ".cache" / "backplane"
    return Path(cache) / "models" / name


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
    folder = _folder(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return
        print(f"fetching {name} into {folder}", file=sys.stderr)
        partial = folder.parent / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        RECIPES[name](partial / "model.onnx")
        (partial / "inputs.json").write_text(json.dumps(_read_ports(partial / "model.onnx")))
        partial.rename(folder)


def path(name: str) -> Path:
    """The model's file. A missing one is made in a child process, so ours stays small."""
    if name in tiny_names():
        return TINY / f"{name.removeprefix('tiny-')}.onnx"
    if name not in RECIPES:
        raise KeyError(f"no model is named {name}; there are {', '.join(RECIPES)}")
    if not _folder(name).exists():
        command = [sys.executable, "-m", "models.zoo", name]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return _folder(name) / "model.onnx"


def ports(name: str) -> list[Port]:
    file = path(name)
    if name not in RECIPES:
        return _read_ports(file)
    return [tuple(port) for port in json.loads(file.with_name("inputs.json").read_text())]


def _mask(batch: int, length: int, left: bool) -> Any:
    """The first row is full, and each later one is shorter."""
    kept = np.maximum(1, length - np.arange(batch) * length // (batch + 1))
    mask = (np.arange(length) < kept[:, None]).astype(np.int64)
    return mask[:, ::-1].copy() if left else mask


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
    for port, _, shape in declared:
        if port not in made:
            varying = past if port.startswith("past_key_values") else length
            made[port] = random.standard_normal(
                [dim or (batch if axis == 0 else varying) for axis, dim in enumerate(shape)]
            )
    return {port: np.ascontiguousarray(made[port], dtype) for port, dtype, _ in declared}


def main(names: list[str]) -> None:
    if not names:
        print("\n".join([*RECIPES, *tiny_names()]))
    for name in names:
        if name in RECIPES:
            _make(name)
        print(path(name), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
