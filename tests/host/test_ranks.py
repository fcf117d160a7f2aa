"""The ranks sample under a real mpirun."""

import os
import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from support import cli

RANKS = cli.BINARY.with_name("ranks")
MPIRUN = cli.ROOT / "samples/ranks/mpirun.sh"


def test_four_ranks_get_four_devices_and_the_outputs_of_one_process(tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode != 0:
        pytest.skip("mpirun cannot be kept to loopback on this system")
    random = np.random.default_rng(0)
    weights = random.standard_normal((8, 3), np.float32)
    batch = random.standard_normal((10, 8), np.float32)
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> g (float[n, 8] x) => (float[n, 3] y)'
        "{ product = MatMul(x, w) y = Tanh(product) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "batch.npy", batch)

    def launch(folder, *launcher):
        printed = subprocess.check_output(
            [*launcher, RANKS, "sim", "model.onnx", "batch.npy", folder],
            cwd=tmp_path,
            env={**os.environ, "BACKPLANE_OPTIONS": "sim.devices=4;strict=on"},
            text=True,
            timeout=600,
        )
        shards = [np.load(path) for path in sorted((tmp_path / folder).iterdir())]
        return sorted(re.findall(r"on sim:0 \((.*?)\)", printed)), np.concatenate(shards)

    ids, sharded = launch("four", MPIRUN, "4")
    assert ids == ["sim-0", "sim-1", "sim-2", "sim-3"]
    ids, whole = launch("one")
    assert ids == ["sim-0"]
    np.testing.assert_array_equal(sharded, whole)
    np.testing.assert_allclose(whole, np.tanh(batch @ weights), atol=1e-5)
