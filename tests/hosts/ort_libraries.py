"""Ordinary uses of libraries that call ONNX Runtime. Nothing here knows of Backplane.

python ort_libraries.py NAME prints the answer as JSON, and the package that made the sessions.
"""

import json
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
TEXTS = ["A plugin with one op runs whole models.", "Cats sleep.", "word " * 90]
LINES = ["Write a plugin once", "Invoice 20417 is due"]


def fastembed() -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, cache_dir=sys.argv[2])
    return [vector.tolist() for vector in model.embed(TEXTS, batch_size=2)]


def rapidocr() -> Any:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    image = Image.new("RGB", (480, 320), "white")
    for index, line in enumerate(LINES):
        ImageDraw.Draw(image).text(
            (20, 60 + 120 * index), line, "black", ImageFont.load_default(36)
        )
    result = RapidOCR()(image)
    return {"texts": result.txts, "scores": result.scores, "boxes": result.boxes.tolist()}


def magika() -> Any:
    from magika import Magika

    files = ["README.md", "dev", "CMakePresets.json", "sdk/python/module.cpp", "docs/speed.svg"]
    results = Magika().identify_paths([ROOT / file for file in files])
    return {"labels": [str(r.output.label) for r in results], "scores": [r.score for r in results]}


if __name__ == "__main__":
    answer = {"fastembed": fastembed, "rapidocr": rapidocr, "magika": magika}[sys.argv[1]]()
    maker = sys.modules["onnxruntime"].InferenceSession.__module__.split(".")[0]
    print(json.dumps([maker, answer]))
