"""Unmodified libraries give ONNX Runtime's answers under `python -m backplane.ort`."""

import json
import os
import sys
from pathlib import Path

import backplane
import numpy as np
import pytest
from support.build import shell

from hosts import ort_libraries

pytestmark = pytest.mark.hosts

CACHE = Path(os.environ.get("BACKPLANE_CACHE") or Path.home() / ".cache/backplane") / "fastembed"


def answers(library):
    """Backplane's, and then the real package's."""
    env = {"PYTHONPATH": str(Path(backplane.__file__).parents[1])}
    for expected, launcher in (("backplane", ["-m", "backplane.ort"]), ("onnxruntime", [])):
        output = shell(sys.executable, *launcher, ort_libraries.__file__, library, CACHE, env=env)
        maker, answer = json.loads(output.splitlines()[-1])
        assert maker == expected
        yield answer


def test_fastembed_gives_the_same_vectors():
    ours, theirs = answers("fastembed")
    assert np.shape(ours) == (3, 384)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_rapidocr_reads_the_same_text_in_the_same_places():
    ours, theirs = answers("rapidocr")
    assert ours["texts"] == theirs["texts"] == ort_libraries.LINES
    assert ours["boxes"] == theirs["boxes"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)


def test_magika_gives_the_same_labels():
    ours, theirs = answers("magika")
    assert ours["labels"] == theirs["labels"] == ["markdown", "shell", "json", "cpp", "svg"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)
