"""Class labels and ZipMap at a model's outputs, and how a model finds the plugin."""

import backplane
import backplane.ort
import numpy as np
import onnx
import onnxruntime
import pytest
from plugins.ml.ml_graphs import with_domain
from support import cli, graphs, library

X = np.array([[1, 0, 0], [0, 0, 2], [0, 3, 0]], np.float32)
FIT = "coefficients = [1., 0., 0., 0., 1., 0., 0., 0., 1.], intercepts = [0., 0., 0.]"
SIM = {"sim.devices": "1"}
PETS = 'classlabels_strings = ["dog", "cat", "émeu"]'


def parse(text):
    return with_domain(graphs.parse(text))


def classifier(labels=PETS, label="string"):
    keys = labels.replace("_ints", "_int64s")
    return parse(f"""g (float[N, 3] x) => ({label}[N] label, seq(map({label}, float)) odds) {{
        best, scores = ai.onnx.ml.LinearClassifier <{FIT}, {labels}> (x)
        label = Identity(best)
        odds = ai.onnx.ml.ZipMap <{keys}> (scores)
    }}""")


PICKED = parse("""g (float[N, 3] x) => (string[N, 3] label)
    <string[3] pets = {"dog", "cat", "emu"}, int64[2] column = {-1, 1}> {
    best = ArgMax <axis = 1> (x)
    picked = ai.onnx.ml.ArrayFeatureExtractor(pets, best)
    cast = Cast <to = 8> (picked)
    a = Reshape(cast, column)
    b = ai.onnx.ml.LabelEncoder <keys_int64s = [0, 2], values_strings = ["x", "y"]> (best)
    c = ai.onnx.ml.CategoryMapper <cats_int64s = [1], cats_strings = ["z"], default_string = "?"> (best)
    label = Concat <axis = 1> (a, b, c)
}""")  # noqa: E501


@pytest.mark.parametrize(
    "model", [classifier(), classifier("classlabels_ints = [7, -2, 4]", "int64"), PICKED]
)
def test_a_session_gives_what_onnx_runtime_gives(model):
    ours, theirs = (
        api.InferenceSession(model.SerializeToString()) for api in (backplane.ort, onnxruntime)
    )
    described = [[(o.name, o.type, o.shape) for o in s.get_outputs()] for s in (ours, theirs)]
    assert described[0] == described[1]
    for names in (None, [ours.get_outputs()[-1].name]):
        for got, want in zip(*(s.run(names, {"x": X}) for s in (ours, theirs)), strict=True):
            if isinstance(want, list):
                assert repr(got) == repr(want)
            else:
                np.testing.assert_array_equal(got, want, strict=True)
    assert ours.get_providers() == ["CPUExecutionProvider"]


def test_an_ort_value_cannot_hold_labels():
    session = backplane.ort.InferenceSession(classifier().SerializeToString())
    with pytest.raises(backplane.Error, match="output 'odds' needs: fetch it with run"):
        session.io_binding().bind_output("odds")
    with pytest.raises(backplane.Error, match="output 'label'"):
        session.run_with_ort_values(None, {"x": backplane.ort.OrtValue.ortvalue_from_numpy(X)})


def test_a_program_gives_tensors_and_the_model_their_labels():
    model = backplane.Model.parse(classifier().SerializeToString())
    assert [(port.dtype, port.shape) for port in model.outputs] == [
        ("i64", ("N",)),
        ("f32", (None, 3)),
    ]
    assert model.labels == {"label": ["dog", "cat", "émeu"], "odds": ["dog", "cat", "émeu"]}
    assert list(model.select(["scores", "odds"]).labels) == ["odds"]
    label, odds = backplane.Runtime().compile(model).run({"x": X})
    assert (label.numpy().tolist(), odds.numpy().tolist()) == ([0, 2, 1], X.tolist())


def test_the_command_line_shows_the_labels(tmp_path):
    onnx.save(classifier(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", X)
    text = cli.backplane("run", "model.onnx", "--input", "x=x.npy", cwd=tmp_path).stdout
    assert "0 ('dog') 2 ('émeu') 1 ('cat')" in text
    assert "odds has a column for each of 'dog', 'cat', 'émeu'" in text


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Equal(label, label)", r"\(Equal\): it reads strings"),
        ("y = Cast <to = 7> (label)", r"\(Cast\): it reads strings"),
        ("y = Concat <axis = 0> (label, x)", r"\(Concat\): it reads strings"),
        (f"m = ai.onnx.ml.ZipMap <{PETS}> (x) y = Transpose(m)", "it reads maps"),
        (
            """y = If <then_branch = t () => (a) { a = Identity(label) },
                       else_branch = e () => (b) { b = Identity(x) }> (c)""",
            "'label' holds strings or maps, and a body reads it",
        ),
    ],
)
def test_any_other_use_of_strings_is_refused(nodes, cause):
    model = parse(f"""g (float[N, 3] x, bool c) => (y) {{
        label, scores = ai.onnx.ml.LinearClassifier <{FIT}, {PETS}> (x)
        {nodes}
    }}""")
    with pytest.raises(library.StatusError, match=cause):
        library.load(model)


@pytest.mark.parametrize(
    ("device", "how"),
    [("auto", "native"), ("cpu", "native"), ("reference", "native"), ("sim", "rerouted")],
)
def test_the_plugin_joins_any_list_of_devices(device, how):
    (label, _), plan = library.run_with_plan(classifier(), [X], device=device, **SIM)
    assert label.tolist() == [0, 2, 1]
    assert plan["nodes"][0]["device"] == "ml:0"
    if device != "auto":
        assert plan["nodes"][0]["how"] == how


def test_strict_allows_it_on_the_host_alone():
    assert library.run(classifier(), [X], device="cpu", strict="on")[0].tolist() == [0, 2, 1]
    with pytest.raises(library.StatusError, match="--strict forbids rerouting"):
        library.run_with_plan(classifier(), [X], device="sim", strict="on", **SIM)


def test_it_is_found_for_a_body_a_target_and_a_single_op():
    model = parse("""g (float[3, 3] x, bool c) => (y) {
        y = If <then_branch = t () => (a) { a = ai.onnx.ml.Binarizer <threshold = 1.> (x) },
                else_branch = e () => (b) { b = Identity(x) }> (c)
    }""")
    assert library.run(model, [X, np.array(True)])[0].tolist() == (X > 1).tolist()
    assert "ml:0" in [node["device"] for node in cli.plan(model, "--target", "sim")["nodes"]]
    single = backplane.Runtime().op("ai.onnx.ml::Binarizer", X, threshold=1.0)
    assert single.numpy().tolist() == (X > 1).tolist()
