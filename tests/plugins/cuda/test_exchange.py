"""Tensors that pass between the cuda plugin and another library with streams of its own."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p

import backplane as bp
import numpy as np
import pytest
from support import dlpack, graphs

from plugins.cuda import host_build

pytestmark = host_build.needed

NEGATE = graphs.parse("g (float[4] x) => (float[4] y) { y = Neg(x) }").SerializeToString()
X = np.arange(1, 5, dtype=np.float32)
ORDINAL, LEGACY, PER_THREAD, NON_BLOCKING = 1, 1, 2, 1


class Library:
    """Uses the second GPU through the driver. Its work runs only when something waits for it."""

    def __init__(self):
        self.driver = ctypes.CDLL(str(host_build.STAND_IN))
        self.context = c_void_p()
        self.check("cuInit", 0)
        self.check("cuDevicePrimaryCtxRetain", byref(self.context), ORDINAL)
        self.streams, self.buffers, self.sources = [], [], []

    def close(self):
        for stream in self.streams:
            self.call("cuStreamDestroy_v2", c_void_p(stream))
        for buffer in self.buffers:
            self.call("cuMemFree_v2", c_void_p(buffer))
        self.check("cuDevicePrimaryCtxRelease_v2", ORDINAL)

    def check(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def call(self, name, *arguments):
        self.check("cuCtxPushCurrent_v2", self.context)
        self.check(name, *arguments)
        self.check("cuCtxPopCurrent_v2", None)

    def make(self, name, *arguments):
        made = c_void_p()
        self.call(name, byref(made), *arguments)
        return made.value

    def is_current(self):
        current = c_void_p()
        self.check("cuCtxGetCurrent", byref(current))
        return current.value == self.context.value

    def stream(self):
        self.streams.append(self.make("cuStreamCreate", NON_BLOCKING))
        return self.streams[-1]

    def upload(self, values, stream):
        self.buffers.append(address := self.make("cuMemAlloc_v2", c_size_t(2 * values.nbytes)))
        self.sources.append(values)
        ends = c_void_p(address), c_void_p(values.ctypes.data)
        self.call("cuMemcpyHtoDAsync_v2", *ends, c_size_t(values.nbytes), c_void_p(stream))
        return address

    @contextmanager
    def download(self, address, stream, target=None):
        """Queues the copy on entry, and waits for it on exit."""
        target = np.zeros(4, np.float32) if target is None else target
        ends = c_void_p(target.ctypes.data), c_void_p(address)
        self.call("cuMemcpyDtoHAsync_v2", *ends, c_size_t(target.nbytes), c_void_p(stream))
        yield target
        self.call("cuStreamSynchronize", c_void_p(stream))

    def share(self, address, stream, device=(dlpack.CUDA, ORDINAL)):
        """As PyTorch does, which also insists that the tensor's device is the current one."""

        def order(consumer):
            if not self.is_current():
                raise BufferError("the tensor's device is not current")
            event = c_void_p(self.make("cuEventCreate", 0))
            self.call("cuEventRecord", event, c_void_p(stream))
            self.call("cuStreamWaitEvent", c_void_p(consumer), event, 0)
            self.call("cuEventDestroy_v2", event)

        return dlpack.Array(address, 4, device, order=order)

    def array(self, values):
        stream = self.stream()
        return self.share(self.upload(values, stream), stream)


@pytest.fixture
def library():
    made = Library()
    yield made
    made.close()


@pytest.fixture
def runtime():
    return bp.Runtime({"plugin": host_build.PLUGIN})


@pytest.fixture
def context(runtime):
    return bp.Context(runtime.compile(bp.Model.parse(NEGATE), "cuda:1", {"strict": True}))


def test_inputs_are_read_after_their_producers_stream_has_written_them(library, runtime, context):
    np.testing.assert_array_equal(bp.from_dlpack(library.array(X), runtime).numpy(), X)
    np.testing.assert_array_equal(runtime.op("Neg", library.array(X)).numpy(), -X)
    for scale in range(4):
        (y,) = context.run({"x": library.array(scale * X)}, wait=scale % 2 == 0)
        np.testing.assert_array_equal(y.numpy(), -scale * X)
    assert not library.is_current()


def test_an_output_is_written_after_its_owners_stream_has_read_it(library, context):
    stream = library.stream()
    address = library.upload(X, stream)
    with library.download(address, stream) as before:
        context.run({"x": 10 * X}, outputs=[library.share(address, stream)])
    with library.download(address, stream) as after:
        pass
    assert (before.tolist(), after.tolist()) == (X.tolist(), (-10 * X).tolist())


def test_an_import_does_not_block_the_caller(library, runtime):
    stream = library.stream()
    address = library.upload(X, stream)
    with library.download(address, stream) as witness:
        tensor = bp.from_dlpack(library.share(address, stream), runtime)
        assert not witness.any()
        tensor.wait()
        assert witness.all()


def test_managed_memory_is_read_after_the_gpu_has_written_it(library, runtime):
    stream, managed = library.stream(), np.zeros(4, np.float32)
    with library.download(library.upload(X, stream), stream, managed):
        array = library.share(managed.ctypes.data, stream, (dlpack.CUDA_MANAGED, ORDINAL))
        np.testing.assert_array_equal(runtime.op("Neg", array).numpy(), -X)


def test_stream_0_is_the_legacy_stream(library, runtime, context):
    device = runtime.device("cuda:1")
    context.use_stream(device, 0)
    address = library.upload(X, LEGACY)
    x = bp.from_dlpack(dlpack.Array(address, 4, (dlpack.CUDA, ORDINAL)), runtime)
    for scale in range(4):
        values = scale * X
        ends = c_void_p(address), c_void_p(values.ctypes.data)
        library.call("cuMemcpyHtoDAsync_v2", *ends, c_size_t(X.nbytes), None)
        np.testing.assert_array_equal(context.run({"x": x})[0].numpy(), -values)


@pytest.mark.parametrize("named", ["own", None, LEGACY, PER_THREAD])
def test_a_consumers_stream_waits_for_an_export(library, context, named):
    stream = library.stream() if named == "own" else named
    (y,) = context.run({"x": X}, keep_on_device=True, wait=False)
    capsule = y.__dlpack__(stream=stream, max_version=(1, 0))
    with library.download(dlpack.contents(capsule).tensor.data, stream) as seen:
        pass
    np.testing.assert_array_equal(seen, -X)


def test_an_export_to_a_stream_does_not_block_the_caller(library, context):
    (y,) = context.run({"x": X}, keep_on_device=True, wait=False)
    capsule = y.__dlpack__(stream=library.stream(), max_version=(1, 0))
    with library.download(dlpack.contents(capsule).tensor.data, library.stream()) as unordered:
        pass
    assert np.isnan(unordered).all()


@pytest.mark.parametrize("same_stream", [True, False])
def test_exported_memory_is_not_reused_while_the_consumer_reads_it(library, context, same_stream):
    stream = library.stream()
    (y,) = context.run({"x": X}, keep_on_device=True)
    capsule = y.__dlpack__(stream=stream if same_stream else LEGACY, max_version=(1, 0))
    with library.download(dlpack.contents(capsule).tensor.data, stream) as seen:
        del y, capsule
        for _ in range(3):
            context.run({"x": 10 * X}, keep_on_device=True)
    np.testing.assert_array_equal(seen, -X)


@pytest.mark.parametrize(("shift", "offset"), [(2, 0), (0, 1)])
def test_a_misaligned_pointer_is_refused(library, runtime, shift, offset):
    address = library.upload(X, library.stream())
    with pytest.raises(bp.Error, match="aligned"):
        runtime.op("Neg", dlpack.Array(address + shift, 4, (dlpack.CUDA, ORDINAL), offset))


def test_the_per_thread_stream_orders_a_run_that_another_thread_makes(library, runtime, context):
    context.use_stream(runtime.device("cuda:1"), PER_THREAD)
    address = library.upload(0 * X, PER_THREAD)
    x = bp.from_dlpack(dlpack.Array(address, 4, (dlpack.CUDA, ORDINAL)), runtime)
    x.wait()
    ends = c_void_p(address), c_void_p(X.ctypes.data)
    library.call("cuMemcpyHtoDAsync_v2", *ends, c_size_t(X.nbytes), c_void_p(PER_THREAD))
    with ThreadPoolExecutor(1) as thread:
        (y,) = thread.submit(context.run, {"x": x}).result()
    np.testing.assert_array_equal(y.numpy(), -X)
