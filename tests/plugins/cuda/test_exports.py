"""Vision, speech and text exports stay on the GPU. Run by ./dev test --models."""

import pytest
from models import zoo
from support import cli

from plugins.cuda import host_build

pytestmark = [host_build.needed, pytest.mark.models]

TINY = """bart clip crnn deberta denoiser depth-anything graph-network hifigan rt-detr segformer
          swin unet upernet wavlm"""
REAL = """detr dinov2 magika mobilenetv2 mpnet ocr-detect ocr-read ocr-turn piper silero-vad
          t5-encoder wav2vec2 whisper"""


def assert_like_cpu(file, inputs, tolerance=1e-4):
    result = host_build.run(file, inputs, "--strict", "--set", "guard=on")
    for actual, wanted in zip(
        result.outputs, cli.run(file, inputs, "--device", "cpu"), strict=True
    ):
        host_build.assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("exporter", ["traced", "dynamo"])
@pytest.mark.parametrize("name", TINY.split())
def test_a_tiny_export_runs_wholly_on_the_gpu_and_matches_the_cpu(name, exporter):
    from models import miniatures  # It imports PyTorch.

    file, inputs = miniatures.exported(name, exporter)
    cli.plan(file, "--target", "cuda", "--strict")
    assert_like_cpu(file, inputs)


@pytest.mark.parametrize("name", REAL.split())
def test_a_real_model_is_planned_wholly_for_the_gpu(name):
    nodes = cli.plan(zoo.path(name), "--target", "cuda", "--strict")["nodes"]
    assert {node["device"] for node in nodes if node["how"] == "native"} <= {"cuda:0", "core"}


@pytest.mark.parametrize("name", ["magika", "ocr-turn", "silero-vad"])
def test_a_small_real_model_matches_the_cpu(name):
    assert_like_cpu(zoo.path(name), zoo.inputs(name))
