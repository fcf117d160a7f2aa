"""Default exports of scikit-learn, XGBoost and LightGBM. Run by ./dev test --models."""

import importlib

import backplane.ort
import numpy as np
import onnxruntime
import pytest

from models import forests, zoo

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]

RANDOM = np.random.default_rng(0)
PLAIN = RANDOM.standard_normal((500, 6)).astype(np.float32)
SCORE = PLAIN[:, 0] + PLAIN[:, 1] * PLAIN[:, 2] + 0.3 * PLAIN[:, 3]
INPUTS = {
    "plain": PLAIN,
    "f64": PLAIN.astype(np.float64),
    "gaps": np.where(RANDOM.random(PLAIN.shape) < 0.15, np.float32("nan"), PLAIN),
    "codes": np.clip(np.round(2 * PLAIN), -3, 3) + 3,
}
TARGETS = {
    "number": SCORE,
    "numbers": np.stack([SCORE, PLAIN[:, 4]], 1),
    "two": (SCORE > 0).astype(np.int64),
    "three": np.digitize(SCORE, [-0.5, 0.5]),
    "two words": np.where(SCORE > 0, "yes", "no"),
    "three words": np.array(["low", "middle", "high"])[np.digitize(SCORE, [-0.5, 0.5])],
}
FITTED = 300


def step(path, *arguments, **settings):
    """Makes an estimator when it is called, so that collecting the tests imports no library."""
    module, _, name = path.rpartition(".")
    package = module if module in ("xgboost", "lightgbm") else f"sklearn.{module}"

    def made(value):
        if isinstance(value, list | tuple):
            return type(value)(map(made, value))
        return value() if callable(value) else value

    def make():
        estimator = getattr(importlib.import_module(package), name)(*made(arguments), **settings)
        seeds = [key for key in estimator.get_params() if key.endswith("random_state")]
        return estimator.set_params(**dict.fromkeys(seeds, 0))

    return make


def pipeline(*steps):
    return step("pipeline.make_pipeline", *steps)


LOGISTIC = step("linear_model.LogisticRegression")
TREE = step("tree.DecisionTreeClassifier", max_depth=4)
SCALER = step("preprocessing.StandardScaler")
COLUMNS = [
    ("scaled", step("preprocessing.MinMaxScaler"), [0, 1]),
    ("one-hot", step("preprocessing.OneHotEncoder", handle_unknown="ignore"), [2, 3]),
    ("ordinal", step("preprocessing.OrdinalEncoder"), [4]),
    ("flag", step("preprocessing.Binarizer", threshold=3), [5]),
]
QUIET = {"verbose": -1, "n_jobs": 1}
MODELS = {
    "logistic": (LOGISTIC, "plain", "three words"),
    "ridge": (step("linear_model.Ridge"), "plain", "numbers"),
    "sgd": (step("linear_model.SGDClassifier", loss="log_loss"), "plain", "two words"),
    "linear-svc": (step("svm.LinearSVC"), "plain", "two"),
    "svc": (pipeline(SCALER, step("svm.SVC", probability=True)), "plain", "three words"),
    "svc-poly": (step("svm.SVC", kernel="poly", probability=True), "plain", "two"),
    "svc-votes": (step("svm.SVC"), "plain", "three"),
    "svr": (step("svm.SVR"), "plain", "number"),
    "one-class-svm": (step("svm.OneClassSVM"), "plain", "number"),
    "tree": (TREE, "plain", "two words"),
    "forest": (step("ensemble.RandomForestClassifier", 21), "plain", "three words"),
    "forest-binary": (step("ensemble.RandomForestClassifier", 20), "plain", "two"),
    "forest-number": (step("ensemble.RandomForestRegressor", 20), "plain", "number"),
    "extra-trees": (step("ensemble.ExtraTreesRegressor", 20), "plain", "numbers"),
    "boosting": (step("ensemble.GradientBoostingClassifier"), "plain", "two"),
    "histograms": (step("ensemble.HistGradientBoostingClassifier", max_iter=20), "gaps", "three"),
    "adaboost": (step("ensemble.AdaBoostRegressor", n_estimators=5), "plain", "number"),
    "bagging": (step("ensemble.BaggingClassifier", TREE, 5), "plain", "three words"),
    "stacking": (
        step("ensemble.StackingClassifier", [("a", LOGISTIC), ("b", TREE)]),
        "plain",
        "three",
    ),
    "isolation": (step("ensemble.IsolationForest", n_estimators=5), "plain", "number"),
    "calibrated": (step("calibration.CalibratedClassifierCV", LOGISTIC), "plain", "three words"),
    "neighbours": (step("neighbors.KNeighborsClassifier"), "plain", "three words"),
    "gaussian-process": (
        step("gaussian_process.GaussianProcessRegressor", alpha=0.1),
        "f64",
        "number",
    ),
    "naive-bayes": (step("naive_bayes.GaussianNB"), "plain", "three words"),
    "perceptron": (step("neural_network.MLPClassifier", max_iter=30), "plain", "two words"),
    "k-means": (pipeline(step("decomposition.PCA", 3), step("cluster.KMeans", 4)), "plain", "two"),
    "imputed": (
        pipeline(step("impute.SimpleImputer"), step("preprocessing.Normalizer"), LOGISTIC),
        "gaps",
        "two",
    ),
    "columns": (pipeline(step("compose.ColumnTransformer", COLUMNS), LOGISTIC), "codes", "three"),
    "xgboost-binary": (step("xgboost.XGBClassifier", n_estimators=30, n_jobs=1), "gaps", "two"),
    "xgboost-classes": (step("xgboost.XGBClassifier", n_estimators=20, n_jobs=1), "gaps", "three"),
    "xgboost-number": (step("xgboost.XGBRegressor", n_estimators=30, n_jobs=1), "gaps", "number"),
    "lightgbm-binary": (step("lightgbm.LGBMClassifier", **QUIET), "gaps", "two words"),
    "lightgbm-classes": (step("lightgbm.LGBMClassifier", **QUIET), "gaps", "three"),
    "lightgbm-number": (step("lightgbm.LGBMRegressor", **QUIET), "gaps", "number"),
    "lightgbm-categories": (
        step("lightgbm.LGBMRegressor", min_data_per_group=5, **QUIET),
        "codes",
        "number",
    ),
}


def export(name, estimator, x):
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    library = name.split("-")[0]
    if library in ("xgboost", "lightgbm"):
        types = [("X", FloatTensorType([None, x.shape[1]]))]
        return getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=types)
    # The exporter refuses its own default opset for this one.
    opsets = {"": 21, "ai.onnx.ml": 3} if name == "isolation" else None
    return skl2onnx.to_onnx(estimator, x[:1], target_opset=opsets)


def as_matrix(output, classes):
    if isinstance(output, list):
        return np.array([[row[label] for label in classes] for row in output])
    return output


@pytest.mark.parametrize("name", MODELS)
def test_an_export_gives_its_library_s_predictions(name):
    make, inputs, targets = MODELS[name]
    x, y = INPUTS[inputs], TARGETS[targets]
    settings = {"categorical_feature": [0, 1]} if name == "lightgbm-categories" else {}
    estimator = make().fit(x[:FITTED], y[:FITTED], **settings)
    file, x = export(name, estimator, x).SerializeToString(), x[FITTED:]
    ours, theirs = (api.InferenceSession(file) for api in (backplane.ort, onnxruntime))
    assert [o.type for o in ours.get_outputs()] == [o.type for o in theirs.get_outputs()]

    for rows in (x, x[:1]):
        outputs, expected = ours.run(None, {"X": rows}), estimator.predict(rows)
        predicted = outputs[0].reshape(expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(predicted, expected, rtol=1e-4, atol=1e-5)
        else:
            assert predicted.tolist() == expected.tolist()
        if hasattr(estimator, "predict_proba"):
            got = as_matrix(outputs[1], estimator.classes_)
            np.testing.assert_allclose(got, estimator.predict_proba(rows), rtol=1e-4, atol=1e-5)
        for got, want in zip(outputs, theirs.run(None, {"X": rows}), strict=True):
            assert (type(got), np.shape(got)) == (type(want), np.shape(want))


@pytest.mark.parametrize("name", ["trees-boosted", "trees-forest"])
def test_five_hundred_trees_match_onnx_runtime(name):
    feed = {"x": forests.rows(1001)}
    ours, theirs = (
        api.InferenceSession(zoo.path(name)).run(None, feed)[0]
        for api in (backplane.ort, onnxruntime)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
