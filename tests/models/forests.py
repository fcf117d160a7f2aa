"""Two ensembles of 500 trees, which scikit-learn fits to made-up data, as ONNX files."""

from pathlib import Path
from typing import Any

import numpy as np

TREES = 500
FEATURES = 32
_TRAINING_ROWS = 5000


def rows(count: int, seed: int = 1) -> Any:
    return np.random.default_rng(seed).standard_normal((count, FEATURES), np.float32)


def _training_set() -> tuple[Any, Any]:
    x, random = rows(_TRAINING_ROWS, seed=0), np.random.default_rng(0)
    weights = random.standard_normal((FEATURES, 8)) / np.arange(1, FEATURES + 1)[:, None]
    return x, np.sin(x @ weights).sum(1) + x[:, 0] * x[:, 1] + random.normal(0, 0.3, len(x))


def _write(file: Path, trees: list[Any], scale: float, classes: int = 0) -> None:
    """Lays the attributes out as skl2onnx does. The scores are the first output."""
    import onnx
    from onnx import TensorProto, helper

    def joined(field: str) -> Any:
        return np.concatenate([getattr(tree, field) for tree in trees])

    tree_ids = np.repeat(np.arange(len(trees)), [tree.node_count for tree in trees])
    ids = np.concatenate([np.arange(tree.node_count) for tree in trees])
    leaf, width = joined("children_left") < 0, max(classes, 1)
    votes = "class" if classes else "target"
    lists = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": np.where(leaf, 0, joined("feature")),
        "nodes_values": joined("threshold"),
        "nodes_truenodeids": np.where(leaf, 0, joined("children_left")),
        "nodes_falsenodeids": np.where(leaf, 0, joined("children_right")),
        f"{votes}_treeids": tree_ids[leaf].repeat(width),
        f"{votes}_nodeids": ids[leaf].repeat(width),
        f"{votes}_ids": np.tile(np.arange(width), leaf.sum()),
        f"{votes}_weights": joined("value")[leaf].ravel() * scale,
    }
    attributes = {name: values.tolist() for name, values in lists.items()}
    outputs = [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [None, width])]
    if classes:
        attributes["classlabels_int64s"] = list(range(classes))
        outputs.append(helper.make_tensor_value_info("label", TensorProto.INT64, [None]))
    else:
        attributes["n_targets"] = 1
    op = "TreeEnsembleClassifier" if classes else "TreeEnsembleRegressor"
    names = [output.name for output in reversed(outputs)]
    node = helper.make_node(op, ["x"], names, domain="ai.onnx.ml", **attributes)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, FEATURES])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], file.parent.name, [x], outputs)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), file)


def write_boosted(file: Path) -> None:
    """A regressor whose trees are six deep, as XGBoost's are by default."""
    from sklearn.ensemble import GradientBoostingRegressor

    model = GradientBoostingRegressor(
        n_estimators=TREES, max_depth=6, max_features="sqrt", subsample=0.5, random_state=0
    ).fit(*_training_set())
    _write(file, [tree.tree_ for tree in model.estimators_.ravel()], model.learning_rate)


def write_forest(file: Path) -> None:
    """A classifier of three classes, whose trees grow until their leaves are pure."""
    from sklearn.ensemble import RandomForestClassifier

    x, y = _training_set()
    classes = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    model = RandomForestClassifier(TREES, random_state=0).fit(x, classes)
    _write(file, [tree.tree_ for tree in model.estimators_], 1 / TREES, classes=3)
