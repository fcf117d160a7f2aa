"""Say what a JPEG or PNG shows, with ResNet-50."""

import argparse
import json
import sys
from pathlib import Path

import backplane
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps

REPOSITORY = "microsoft/resnet-50"
# What the model was trained on: the middle 224 of 256 pixels, scaled by ImageNet's statistics.
RESIZED, CROPPED = 256, 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHOWN = 3


def read_pixels(path: Path) -> NDArray[np.float32]:
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    image = ImageOps.fit(image, (RESIZED, RESIZED), Image.Resampling.BICUBIC)
    image = ImageOps.crop(image, (RESIZED - CROPPED) // 2)
    scaled = (np.asarray(image) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="ResNet-50's ONNX file")
    parser.add_argument("images", type=Path, nargs="+")
    arguments = parser.parse_args()

    labels = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())["id2label"]
    runtime = backplane.Runtime()
    program = runtime.compile(arguments.model)
    for path in arguments.images:
        (logits,) = program.run({"pixel_values": read_pixels(path)})
        chances = runtime.op("Softmax", logits).numpy()[0]
        print(path)
        for index in np.argsort(-chances)[:SHOWN]:
            print(f"  {chances[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, backplane.Error) as error:
        sys.exit(f"error: {error}")
