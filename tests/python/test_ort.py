import backplane.ort
import numpy as np
import onnxruntime
import pytest
from models import zoo

NAME = "tiny-bert-sdpa-traced"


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
