import json
import queue
from pathlib import Path

import backplane.ort
import numpy as np
import onnx
import onnxruntime
import pytest
from backplane.ort._errors import CLASSES
from models import zoo
from support import graphs

NAME = "tiny-bert-sdpa-traced"
PAIR = graphs.parse("g (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Neg(x) z = Abs(x) }")
SOURCE = PAIR.SerializeToString()
X = np.array([[1, -2], [-3, 4], [5, 6]], np.float32)
#: Runs a test on the real package too, which shows that it expects the right thing.
on_both = pytest.mark.parametrize("ort", [backplane.ort, onnxruntime], ids=["ours", "theirs"])


def error_class(ort, name):
    theirs = getattr(onnxruntime.capi.onnxruntime_pybind11_state, name)
    return CLASSES[name] if ort is backplane.ort else theirs


def session(ort, source=None, **arguments):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    arguments.setdefault("providers", ["CPUExecutionProvider"])
    return ort.InferenceSession(source or zoo.path(NAME), options, **arguments)


def test_the_same_code_runs_on_both():
    inputs = zoo.inputs(NAME, 2, 7)
    ours, theirs = session(backplane.ort), session(onnxruntime)
    for ports in ("get_inputs", "get_outputs"):
        described = [
            [(p.name, p.type, len(p.shape)) for p in getattr(s, ports)()] for s in (ours, theirs)
        ]
        assert described[0] == described[1]
    assert ours.get_inputs()[0].shape == theirs.get_inputs()[0].shape
    assert ours.get_providers() == theirs.get_providers()
    lists = {name: array.tolist() for name, array in inputs.items()}
    for names, feed in ((None, inputs), ([ours.get_outputs()[-1].name], lists)):
        for got, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)
            assert got.flags.writeable


def test_a_missing_provider_is_passed_over_with_a_warning():
    providers = [("TensorrtExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider is not available"):
        ours = session(backplane.ort, zoo.path(NAME).read_bytes(), providers=providers)
    assert ours.get_providers() == ["CPUExecutionProvider"]
    assert backplane.ort.get_available_providers()[-1] == "CPUExecutionProvider"


def test_a_wrong_output_name_and_a_terminated_run_are_errors():
    ours, inputs = session(backplane.ort), zoo.inputs(NAME, 1, 3)
    with pytest.raises(backplane.Error, match="no output 'nope'"):
        ours.run(["nope"], inputs)
    options = backplane.ort.RunOptions()
    options.terminate = True
    with pytest.raises(backplane.Error, match="cancelled"):
        ours.run(None, inputs, options)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(kind):
    ours, theirs = getattr(backplane.ort, kind)(), getattr(onnxruntime, kind)()
    names = [name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))]
    assert len(names) >= 5
    for name in names:
        expected = getattr(theirs, name)
        assert getattr(ours, name) == getattr(expected, "value", expected), name


@on_both
def test_options_that_tune_are_kept_and_change_nothing(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    made = ort.InferenceSession(
        SOURCE, options, providers, disabled_optimizers=["NchwcTransformer"]
    )
    np.testing.assert_array_equal(made.run(["y"], {"x": X}, run_options)[0], -X)
    kept = made.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert list(made.get_provider_options()) == made._providers == ["CPUExecutionProvider"]
    with pytest.raises(RuntimeError, match="key: nope"):
        run_options.get_run_config_entry("nope")


@pytest.mark.parametrize(
    "call",
    [
        lambda ort: ort.SessionOptions().register_custom_ops_library("ops.so"),
        lambda ort: ort.SessionOptions().add_initializer("w", ort.OrtValue.ortvalue_from_numpy(X)),
        lambda ort: ort.SessionOptions().add_external_initializers(["w"], [X]),
        lambda ort: ort.SessionOptions().add_session_config_entry(
            "session.gqa_value_layout", "BNHS"
        ),
        lambda ort: ort.RunOptions().add_active_adapter(object()),
        lambda ort: ort.set_seed(1),
    ],
)
def test_an_option_that_would_change_results_is_refused(call):
    with pytest.raises(CLASSES["NotImplemented"], match="does not support"):
        call(backplane.ort)


def test_asking_for_an_optimised_file_warns(tmp_path):
    options = backplane.ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fast.onnx")
    with pytest.warns(UserWarning, match=r"fast\.onnx is not made"):
        backplane.ort.InferenceSession(SOURCE, options)


@on_both
def test_a_dimension_can_be_fixed(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 3)
    options.add_free_dimension_override_by_name("absent", 5)
    made = ort.InferenceSession(SOURCE, options)
    made.get_inputs()[0].shape[0] = 9
    assert made.get_inputs()[0].shape == made.get_outputs()[0].shape == [3, 2]
    np.testing.assert_array_equal(made.run(["y"], {"x": X})[0], -X)
    with pytest.raises(error_class(ort, "InvalidArgument")):
        made.run(None, {"x": X[:2]})


@on_both
def test_metadata_is_the_files(ort):
    model = onnx.load_from_string(SOURCE)
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "text", 7
    model.graph.doc_string = "about"
    onnx.helper.set_model_props(model, {"character": "a\n\u4e2d"})
    meta = session(ort, model.SerializeToString()).get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == (
        "p",
        "d",
        "text",
        7,
    )
    assert (meta.graph_name, meta.graph_description) == ("g", "about")
    assert meta.custom_metadata_map == {"character": "a\n\u4e2d"}


@on_both
def test_bytes_find_their_external_data_in_the_folder_given(ort, tmp_path):
    model = graphs.parse("g (float[3, 2] x) => (float[3, 2] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    made = ort.InferenceSession((tmp_path / "m.onnx").read_bytes(), options)
    np.testing.assert_array_equal(made.run(None, {"x": X})[0], 2 * X)


@on_both
def test_failures_have_the_same_classes(ort, tmp_path):
    made, stopped = session(ort, SOURCE), ort.RunOptions()
    stopped.terminate = True
    for name, call in [
        ("NoSuchFile", lambda: session(ort, tmp_path / "missing.onnx")),
        ("InvalidProtobuf", lambda: session(ort, b"junkjunk")),
        ("InvalidArgument", lambda: made.run(None, {"x": X.astype(np.float64)})),
        ("InvalidArgument", lambda: made.run(None, {"x": X, "other": X})),
        ("InvalidArgument", lambda: made.run(["other"], {"x": X})),
        ("Fail", lambda: made.run(None, {"x": X}, stopped)),
    ]:
        with pytest.raises(error_class(ort, name)):
            call()
    with pytest.raises(ValueError, match="'x'"):
        made.run(None, {})


@on_both
def test_a_value_shares_its_array_and_can_be_fed(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr()) == ("cpu", array.ctypes.data)
    assert value.tensor_size_in_bytes() == 24
    value.update_inplace(2 * X)
    np.testing.assert_array_equal(array, 2 * X)
    made = session(ort, SOURCE)
    np.testing.assert_array_equal(made.run(["y"], {"x": value})[0], -2 * X)
    (result,) = made.run_with_ort_values(["z"], {"x": value})
    np.testing.assert_array_equal(made.run(["y"], {"x": result})[0], -2 * abs(X))
    for source in (array, array.__dlpack__()):
        assert ort.OrtValue.from_dlpack(source).data_ptr() == array.ctypes.data


def test_read_only_arrays_are_fed_and_never_written():
    frozen = np.frombuffer(X.tobytes(), np.float32).reshape(3, 2)
    made = session(backplane.ort, SOURCE)
    np.testing.assert_array_equal(made.run(["y"], {"x": frozen[::-2]})[0], -X[::-2])
    backplane.ort.OrtValue.ortvalue_from_numpy(frozen).update_inplace(-frozen)
    np.testing.assert_array_equal(frozen, X)


@on_both
def test_bfloat16_is_fed_by_its_bits(ort):
    model = graphs.parse("g (bfloat16[3, 2] x) => (float[3, 2] y) { y = Cast<to = 1>(x) }")
    made, bits = (
        session(ort, model.SerializeToString()),
        (X.view(np.uint32) >> 16).astype(np.uint16),
    )
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    np.testing.assert_array_equal(made.run(None, {"x": value})[0], X)
    binding = made.io_binding()
    binding.bind_input("x", "cpu", 0, onnx.TensorProto.BFLOAT16, [3, 2], bits.ctypes.data)
    binding.bind_output("y")
    made.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], X)


@on_both
def test_a_binding_reads_and_fills_the_callers_memory_at_each_run(ort):
    made, x, y = session(ort, SOURCE), X.copy(), np.zeros_like(X)
    binding = made.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        made.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, -x)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [abs(x), -x])
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[1], y)
    binding.clear_binding_outputs()
    target = ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    binding.bind_cpu_input("x", X[:1])
    binding.bind_ortvalue_output("y", target)
    made.run_with_iobinding(binding)
    np.testing.assert_array_equal(target.numpy(), -X[:1])
    assert [value.data_ptr() for value in binding.get_outputs()] == [target.data_ptr()]


def test_a_wrong_binding_is_named():
    made = session(backplane.ort, SOURCE)
    binding, address = made.io_binding(), X.ctypes.data
    for message, call in {
        "no input 'q'": lambda: binding.bind_cpu_input("q", X),
        "no output 'q'": lambda: binding.bind_output("q"),
        "no output is bound": lambda: made.run_with_iobinding(binding),
        "another session": lambda: session(backplane.ort, SOURCE).run_with_iobinding(binding),
        "at address 0": lambda: binding.bind_input("x", "cpu", 0, np.float32, [3, 2], 0),
        "not aligned": lambda: binding.bind_input("x", "cpu", 0, np.float32, [1, 2], address + 1),
        "not a numeric dtype": lambda: binding.bind_input("x", "cpu", 0, str, [3, 2], address),
        "needs an 'element_type'": lambda: binding.bind_output("y", buffer_ptr=address),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("threads", [0, 1])
def test_bound_values_stay_on_a_device(monkeypatch, threads):
    monkeypatch.setenv("BACKPLANE_OPTIONS", "sim.devices=1")
    options = backplane.ort.SessionOptions()
    options.intra_op_num_threads = threads
    made = backplane.ort.InferenceSession(SOURCE, options, ["CPUExecutionProvider"])
    made.set_providers(["sim"])
    assert made.get_providers() == ["sim", "CPUExecutionProvider"]
    binding = made.io_binding()
    binding.bind_ortvalue_input("x", backplane.ort.OrtValue.ortvalue_from_numpy(X, "sim"))
    binding.bind_output("y", "sim")
    made.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert y.device_name() == "sim"
    binding.bind_input("x", "sim", 0, np.float32, y.shape(), y.data_ptr())
    target = backplane.ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32, "sim")
    binding.bind_ortvalue_output("y", target)
    made.run_with_iobinding(binding)
    np.testing.assert_array_equal(target.numpy(), X)


def test_an_asynchronous_run_calls_back_with_its_outputs_or_its_failure():
    made, results = session(backplane.ort, SOURCE), queue.Queue()
    made.run_async(["y"], {"x": X}, lambda *given: results.put(given), "mine")
    outputs, data, message = results.get(timeout=60)
    np.testing.assert_array_equal(outputs, [-X])
    assert (data, message) == ("mine", "")
    made.run_async(["y"], {"x": X[0]}, lambda *given: results.put(given), None)
    assert "wrong shape" in results.get(timeout=60)[2]


@on_both
def test_a_profile_names_each_nodes_op_and_provider(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "run")
    model = graphs.parse("g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
    made = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    for _ in range(2):
        np.testing.assert_array_equal(made.run(None, {"x": X})[0], -X)
    events = json.loads(Path(made.end_profiling()).read_text())
    nodes = [(e["args"]["op_name"], e["args"]["provider"]) for e in events if e["cat"] == "Node"]
    assert nodes == [("Neg", "CPUExecutionProvider")] * 2
