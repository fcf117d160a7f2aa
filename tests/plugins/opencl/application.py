"""What an application does with two OpenCL devices. The driver needs its environment from the
start of the process, so each scenario runs as `python application.py NAME`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import backplane
import numpy as np
import pytest
from support import model_text


def relay() -> None:
    """Queued results pass to and fro between the devices, from several threads, without a wait."""
    runtime = backplane.Runtime()
    model = model_text.parse(
        "(float[N] x) => (y) { a = Add(x, one) b = Neg(a) c = Sub(one, b) y = Relu(c) }",
        one=np.ones(1, np.float32),
    )
    parsed = backplane.Model.parse(model.SerializeToString())
    programs = [
        runtime.compile(parsed, "opencl:0", {"pin.b": "opencl:1"}),
        runtime.compile(parsed, "opencl:1", {"pin.c": "opencl:0"}),
    ]
    laps = 40

    def run(thread: int) -> None:
        start = np.arange(1000 + 30000 * thread, dtype=np.float32)
        x = backplane.from_dlpack(start)
        for lap in range(laps):
            (x,) = programs[(lap + thread) % 2].run({"x": x}, keep_on_device=True, wait=False)
        assert x.device.startswith("opencl")
        np.testing.assert_array_equal(x.numpy(), start + 2 * laps)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))


def share() -> None:
    """A cl_mem goes from one runtime to another by DLPack, without a copy."""
    giver, taker = backplane.Runtime(), backplane.Runtime()
    x = model_text.noise(5, 7)
    given = backplane.from_dlpack(x).to(giver.device("opencl:1"))
    assert given.__dlpack_device__() == (4, 1)
    foreign = SimpleNamespace(__dlpack__=given.__dlpack__)
    taken = backplane.from_dlpack(foreign, taker)
    given.copy_from(-x)
    given.wait()
    assert taken.device == "opencl:1"
    np.testing.assert_array_equal(taker.op("Relu", taken).numpy(), np.maximum(-x, 0))


def fork() -> None:
    """Listing alone starts the driver's threads. A child gets an error where it would hang."""
    listed = backplane.Runtime()
    listed.devices("opencl")
    child = os.fork()
    if child != 0:
        assert os.waitpid(child, 0)[1] == 0
        return
    for runtime in (listed, backplane.Runtime()):
        with pytest.raises(backplane.Error, match="forked"):
            backplane.Tensor.empty("f32", [4], runtime.device("opencl"))
    os._exit(0)


if __name__ == "__main__":
    {"relay": relay, "share": share, "fork": fork}[sys.argv[1]]()
