"""The serving sample, with Triton's own clients on loopback. Run by ./dev test --serve."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import backplane
import numpy as np
import pytest
from support import graphs
from support.demo import ROOT

pytestmark = pytest.mark.serve

LOOPBACK, ROWS = "127.0.0.1", 6
#: Each element of `batch` is the number of rows in the run that made it.
MODEL = """g (float[n, k] a, float[n, m] b) => (float[n, k] sum, int64[n, k] batch) {
  sum = Add(a, b)
  rows = Shape<end = 1>(a)
  shape = Shape(a)
  batch = Expand(rows, shape)
}"""


def free_ports(count):
    with ExitStack() as stack:
        made = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in made]


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    """A batch waits until it is full, so that the tests do not depend on timing."""
    import tritonclient.http

    folder, (http, grpc) = tmp_path_factory.mktemp("triton"), free_ports(2)
    model = folder / "model.onnx"
    model.write_bytes(graphs.parse(MODEL).SerializeToString())
    flags = f"--port {http} --grpc-port {grpc} --batch {ROWS} --delay 60000".split()
    command = [sys.executable, ROOT / "samples/serve/serve.py", "--model", model, *flags]
    env = os.environ | {
        "PYTHONPATH": str(Path(backplane.__file__).parents[1]),
        "PYTRITON_HOME": str(folder),
    }
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        try:
            assert any(line.startswith("Serving") for line in server.stdout)
            with tritonclient.http.InferenceServerClient(f"{LOOPBACK}:{http}") as client:
                assert client.is_model_ready("model")
            yield {"http": http, "grpc": grpc}
        finally:
            server.terminate()
            server.communicate(timeout=120)
    assert server.returncode == 0
    assert listening(http) == []


def listening(port):
    """The addresses that listen on the port, as the kernel prints them."""
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return [row[1][:-5] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]


def infer(api, client, a, b):
    named = {"a": a, "b": b}.items()
    inputs = [api.InferInput(name, x.shape, "FP32").set_data_from_numpy(x) for name, x in named]
    result = client.infer("model", inputs)
    return result.as_numpy("sum"), result.as_numpy("batch")


def noise(rows, length):
    return np.random.default_rng(rows).random((rows, length), np.float32)


def test_it_listens_on_loopback_alone(ports):
    for port in ports.values():
        assert listening(port) in (["0100007F"], ["0000000000000000FFFF00000100007F"])


def test_requests_of_different_sizes_share_a_run_and_get_their_own_rows(ports):
    import tritonclient.grpc as api

    arrays = [noise(rows, 5) for rows in (1, 2, 3)]
    address = f"{LOOPBACK}:{ports['grpc']}"
    with api.InferenceServerClient(address) as client, ThreadPoolExecutor(len(arrays)) as pool:
        results = list(pool.map(lambda x: infer(api, client, x, x), arrays))
    for x, (total, batch) in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(total, x + x, strict=True)
        np.testing.assert_array_equal(batch, np.full(x.shape, ROWS))


def test_http_reports_a_failed_run_and_serves_the_next(ports):
    import tritonclient.http as api

    x = noise(ROWS, 9)
    with api.InferenceServerClient(f"{LOOPBACK}:{ports['http']}") as client:
        with pytest.raises(api.InferenceServerException, match="broadcast"):
            infer(api, client, x, noise(ROWS, 4))
        np.testing.assert_array_equal(infer(api, client, x, x)[0], x + x, strict=True)
