"""DLPack's flags, its kinds of host memory, and its streams on sim's late queues."""

import ctypes

import backplane as bp
import numpy as np
import pytest
from backplane import ort
from support import dlpack, graphs

NEGATE = graphs.parse("g (float[4] x) => (float[4] y) { y = Neg(x) }").SerializeToString()
X = np.arange(1, 5, dtype=np.float32)


class Foreign:
    """Hides a Tensor behind the protocol, as if it were another library's."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream, max_version=max_version)


class Unordered(Foreign):
    """Takes no stream, and leaves its work as it is."""

    def __dlpack__(self):
        return self.tensor.__dlpack__(stream=-1)


@pytest.fixture
def runtime():
    return bp.Runtime({"sim.devices": 2})


def negator(runtime, device="sim:1"):
    return bp.Context(runtime.compile(bp.Model.parse(NEGATE), device, {"strict": True}))


def queued(context):
    """-X, which sim will not compute until something waits for it."""
    return context.run({"x": X}, keep_on_device=True, wait=False)[0]


def is_computed(tensor, runtime):
    """Looks at the memory without waiting for it."""
    return bp.from_dlpack(Unordered(tensor), runtime).numpy().tolist() == (-X).tolist()


def test_an_import_follows_its_producer(runtime):
    producer = negator(runtime)
    foreign = Foreign(queued(producer))
    taken = bp.from_dlpack(foreign, runtime)
    assert isinstance(foreign.streams[0], int)
    np.testing.assert_array_equal(taken.numpy(), -X)


@pytest.mark.parametrize("device", ["sim:1", "sim:0", "cpu"])
@pytest.mark.parametrize("wait", [True, False])
def test_a_run_follows_the_producer_of_its_input(runtime, device, wait):
    producer, consumer = negator(runtime), negator(runtime, device)
    (y,) = consumer.run({"x": Foreign(queued(producer))}, wait=wait)
    np.testing.assert_array_equal(y.numpy(), X)


def test_a_single_op_follows_the_producer_of_its_input(runtime):
    producer = negator(runtime)
    np.testing.assert_array_equal(runtime.op("Abs", Foreign(queued(producer))).numpy(), X)


def test_an_output_is_filled_after_its_owners_queued_work(runtime):
    producer = negator(runtime)
    target = queued(producer)
    negator(runtime).run({"x": 10 * X}, outputs=[Foreign(target)])
    np.testing.assert_array_equal(target.numpy(), -10 * X)


def test_a_producer_that_takes_no_stream_is_followed_on_the_default_one(runtime):
    producer = negator(runtime)
    producer.use_stream(runtime.device("sim:1"), 0)
    assert is_computed(queued(producer), runtime)


@pytest.mark.parametrize(("stream", "waits"), [(None, True), (1, True), (77, True), (-1, False)])
def test_an_export_is_ready_for_the_stream_that_was_named(runtime, stream, waits):
    producer = negator(runtime)
    tensor = queued(producer)
    capsule = tensor.__dlpack__(stream=stream)
    assert is_computed(tensor, runtime) == waits
    del capsule


def test_host_memory_is_asked_for_with_no_stream():
    foreign = Foreign(bp.from_dlpack(X))
    ort.InferenceSession(NEGATE, providers=["cpu"]).run(None, {"x": foreign})
    assert foreign.streams == [None]


@pytest.mark.parametrize("device_type", [dlpack.CUDA_HOST, dlpack.ROCM_HOST, dlpack.CUDA_MANAGED])
def test_pinned_and_managed_memory_is_shared_as_the_hosts(runtime, device_type):
    source, target = X.copy(), np.zeros(4, np.float32)
    arrays = [dlpack.Array(array.ctypes.data, 4, (device_type, 0)) for array in (source, target)]
    assert np.shares_memory(bp.from_dlpack(arrays[0]).numpy(), source)
    negator(runtime).run({"x": arrays[0]}, outputs=[arrays[1]])
    np.testing.assert_array_equal(target, -X)


def test_a_misaligned_device_tensor_is_refused(runtime):
    capsule = bp.Tensor.empty("f32", [8], runtime.device("sim")).__dlpack__(max_version=(1, 0))
    tensor = dlpack.contents(capsule).tensor
    odd = dlpack.Array(tensor.data, 4, (tensor.device_type, 0), offset=2)
    with pytest.raises(bp.Error, match="aligned"):
        bp.from_dlpack(odd, runtime)
    assert odd.releases == 1


def test_read_only_memory_leaves_only_in_a_capsule_that_says_so():
    frozen = X.copy()
    frozen.flags.writeable = False
    tensor = bp.from_dlpack(frozen)
    for version in (None, (0, 8)):
        with pytest.raises(BufferError, match="read-only"):
            tensor.__dlpack__(max_version=version)
    tensor.__dlpack__(copy=True)
    assert dlpack.flags(tensor.__dlpack__(max_version=(1, 0))) == dlpack.READ_ONLY
    assert dlpack.flags(tensor.__dlpack__(max_version=(1, 0), copy=True)) == dlpack.IS_COPIED


def test_a_copy_is_made_and_flagged_exactly_when_it_is_asked_for_or_needed(runtime):
    tensor = bp.from_dlpack(X).to(runtime.device("sim"))
    shared, copied, fetched = (
        tensor.__dlpack__(max_version=(1, 0), **keywords)
        for keywords in ({}, {"copy": True}, {"dl_device": (dlpack.CPU, 0)})
    )
    assert [dlpack.flags(c) for c in (shared, copied, fetched)] == [0, *[dlpack.IS_COPIED] * 2]
    assert dlpack.contents(copied).tensor.data != dlpack.contents(shared).tensor.data
    assert ctypes.string_at(dlpack.contents(fetched).tensor.data, X.nbytes) == X.tobytes()
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(dlpack.CPU, 0), copy=False)
    with pytest.raises(ValueError, match="'copy'"):
        np.asarray(tensor, copy=False)


def test_an_output_that_its_producer_copied_is_refused(runtime):
    target = np.zeros(4, np.float32)
    copy = dlpack.Array(target.ctypes.data, 4, (dlpack.CPU, 0), flags=dlpack.IS_COPIED)
    with pytest.raises(ValueError, match="without a copy"):
        negator(runtime).run({"x": X}, outputs=[copy])
