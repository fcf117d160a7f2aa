"""Linear models, SVMs and the ops on features, against ONNX Runtime and ONNX's node tests."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_suite import cases, runner
from plugins.ml.ml_graphs import assert_matches_peer, run
from support import graphs, library
from support.graphs import floats

X = floats(9, 11)
GAPS = np.where(X > 0.8, np.nan, np.round(X)).astype(np.float32)
WHOLE = np.round(2 * X)
DTYPES = [np.float32, np.float64, np.int32, np.int64]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def numbers(count):
    return floats(count).tolist()


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


@pytest.mark.parametrize("form", cases.FORMS)
def test_onnx_s_node_cases_pass(form):
    todo = [cases.FORMS[form](case) for case in cases.load("ai.onnx.ml")]
    assert len(todo) >= 4
    assert {case.name: text for case in todo if (text := runner.failure(case, "cpu"))} == {}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("scores", "classes"), [(1, 2), (2, 2), (4, 4)])
def test_linear_models(transform, scores, classes):
    weights = {"coefficients": numbers(11 * scores), "intercepts": numbers(scores)}
    weights["post_transform"] = transform
    assert_matches_peer("LinearRegressor", X, targets=scores, **weights)
    assert_matches_peer("LinearClassifier", X, classlabels_ints=[8, 3, 5, 1][:classes], **weights)


@pytest.mark.parametrize("x", [X[0], floats(7000, 11), *(WHOLE.astype(t) for t in DTYPES[1:])])
def test_a_linear_model_takes_one_row_many_rows_and_any_dtype(x):
    weights = {"coefficients": numbers(33), "intercepts": numbers(3)}
    assert_matches_peer("LinearClassifier", x, classlabels_ints=[1, 2, 3], **weights)


def svm(kernel, vectors, rows):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.1, 0.5, 3.0],
        "support_vectors": numbers(11 * vectors),
        "coefficients": numbers(rows * vectors),
    }


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressors(kernel, one_class):
    settings = {"rho": [0.1], "one_class": one_class}
    assert_matches_peer("SVMRegressor", X, n_supports=6, **svm(kernel, 6, 1), **settings)
    linear = {"coefficients": numbers(11), "kernel_params": [0.0] * 3}
    assert_matches_peer("SVMRegressor", X, **linear, **settings)


@pytest.mark.parametrize(("kernel", "transform"), [*zip(KERNELS, TRANSFORMS, strict=True)])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("probabilities", [False, True])
def test_svm_classifiers(kernel, transform, classes, probabilities):
    pairs, counts = classes * (classes - 1) // 2, [2, 3, 1, 4][:classes]
    attributes = svm(kernel, sum(counts), classes - 1) | {"rho": numbers(pairs)}
    if probabilities:
        attributes |= {"prob_a": [-1.5] * pairs, "prob_b": numbers(pairs)}
    labels = {"classlabels_ints": [8, 3, 5, 1][:classes], "post_transform": transform}
    assert_matches_peer("SVMClassifier", X, vectors_per_class=counts, **attributes, **labels)


def test_an_svm_classifier_without_support_vectors_is_linear():
    attributes = {"coefficients": numbers(33), "rho": [0.3], "kernel_params": [0.0] * 3}
    assert_matches_peer("SVMClassifier", X, classlabels_ints=[4, 5, 6], **attributes)


@pytest.mark.parametrize("dtype", DTYPES)
def test_features_of_every_dtype(dtype):
    x = WHOLE.astype(dtype)
    assert_matches_peer("Scaler", x, offset=numbers(11), scale=numbers(11))
    assert_matches_peer("Scaler", x[0], offset=[1.0], scale=[2.0])
    for norm in ("MAX", "L1", "L2"):
        assert_matches_peer("Normalizer", np.vstack([x, 0 * x, -abs(x) - 1]), norm=norm)
    assert_matches_peer("FeatureVectorizer", x, x[:, :2].copy(), inputdimensions=[3, 4])
    for data in (x, x[0], x.reshape(3, 3, 11)):
        assert_matches_peer("ArrayFeatureExtractor", data, np.array([[10, 0], [3, 3]]))
    assert run("Binarizer", x, threshold=1.0)[0].tolist() == (x > 1).tolist()
    assert run("OneHotEncoder", x, cats_int64s=[2, -1])[0].tolist() == (
        (x[..., None] == [2, -1]).tolist()
    )


def test_imputers():
    assert_matches_peer(
        "Imputer", GAPS, imputed_value_floats=numbers(11), replaced_value_float=np.nan
    )
    assert_matches_peer("Imputer", GAPS, imputed_value_floats=[7.0])
    whole = WHOLE.astype(np.int64)
    assert_matches_peer("Imputer", whole, imputed_value_int64s=[9], replaced_value_int64=-1)


def test_label_encoders():
    whole = WHOLE.astype(np.int64)
    keys = {"keys_floats": [1.0, np.nan, 0.0, 1.0], "version": 4}
    assert_matches_peer("LabelEncoder", GAPS, **keys, values_int64s=[1, 2, 3, 4])
    assert_matches_peer("LabelEncoder", whole, keys_int64s=[1, -2], values_floats=[0.5, 9.0])
    assert_matches_peer(
        "LabelEncoder",
        GAPS.astype(np.float64),
        version=4,
        keys_tensor=tensor([-1, 0], np.float64),
        values_tensor=tensor([0.1, 0.2], np.float64),
        default_tensor=tensor([7], np.float64),
    )


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(metric, dtype):
    operands = [X.astype(dtype), floats(4, 11).astype(dtype)]
    graphs.assert_matches_peer(*graphs.single("com.microsoft::CDist", operands, metric=metric))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("LinearRegressor", [X], {"coefficients": numbers(4)}, "features must be 4, not 11"),
        ("LinearRegressor", [X[None]], {"coefficients": numbers(11)}, "rank 1 or 2, not 3"),
        ("LinearRegressor", [X, X], {"coefficients": numbers(11)}, "not 2 and 1 operands"),
        ("LinearClassifier", [X], {"coefficients": numbers(11)}, "it needs classlabels"),
        ("SVMRegressor", [X], svm("RBF", 2, 2) | {"n_supports": 2, "rho": [0.0]}, "coefficients"),
        ("SVMRegressor", [X], {"coefficients": numbers(4), "rho": [0.0]}, "must be 4, not 11"),
        ("Scaler", [X], {"offset": numbers(2), "scale": [1.0]}, "length of offset is 2"),
        ("Imputer", [X], {"imputed_value_int64s": [1]}, "it needs imputed_value_floats"),
        ("OneHotEncoder", [GAPS], {"cats_int64s": [0], "zeros": 0}, "not one of its categories"),
        ("LabelEncoder", [X], {"keys_floats": [1.0], "values_int64s": [1, 2]}, "its values is 2"),
        ("ArrayFeatureExtractor", [X, np.array([11])], {}, "index 11 is out of range"),
        ("FeatureVectorizer", [X, X[:2]], {"inputdimensions": [1, 1]}, "differ in their rows"),
        ("ZipMap", [X], {"classlabels_int64s": [1, 2]}, "class labels is 2, and must be 11"),
    ],
)
def test_a_node_that_does_not_fit_is_refused_with_the_cause(op, inputs, attributes, cause):
    with pytest.raises(library.StatusError, match=cause) as error:
        run(op, *inputs, **attributes)
    assert error.value.status == library.INVALID
