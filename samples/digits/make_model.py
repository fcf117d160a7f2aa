"""Trains the sample's CNN on scikit-learn's digits, and writes digits.onnx and samples.txt."""

from pathlib import Path

import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 360
SAMPLES = 8
EPOCHS = 25
BATCH = 64


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    model.eval()


def export(model: nn.Module, example: torch.Tensor) -> None:
    path = FOLDER / "digits.onnx"
    torch.onnx.export(
        nn.Sequential(*model.children(), nn.Softmax(dim=1)).eval(),
        (example,),
        path,
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_axes={"images": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    onnx.checker.check_model(path)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1)[order]
    labels = torch.tensor(digits.target)[order]

    model = network()
    train(model, images[HELD_OUT:], labels[HELD_OUT:])
    right = (model(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]).sum()
    print(f"{right} of {HELD_OUT} held-out digits are right")

    export(model, images[:SAMPLES])
    rows = torch.cat([labels[:SAMPLES, None], images[:SAMPLES].flatten(1).long()], dim=1)
    text = "".join(" ".join(map(str, row)) + "\n" for row in rows.tolist())
    (FOLDER / "samples.txt").write_text(text)


if __name__ == "__main__":
    main()
