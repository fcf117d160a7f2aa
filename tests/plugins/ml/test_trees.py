"""Tree ensembles, against ONNX Runtime and against a walk written out here."""

import operator
from collections import defaultdict

import backplane
import numpy as np
import pytest
from onnx import GraphProto, TensorProto, helper, numpy_helper
from plugins.ml.ml_graphs import assert_matches_peer, run, single, stump, votes
from support import library

TESTS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
}
#: So few that features often equal thresholds.
VALUES = [-np.inf, -2.0, -1.0, -0.0, 0.0, 1e-45, 0.5, 1.0, 2.0, np.inf, np.nan]
FEATURES = 5
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
BOTH_LEAVES = np.array([[0], [1]], np.float32)


def features(rows, dtype=np.float32):
    values = VALUES if np.dtype(dtype).kind == "f" else [-2, -1, 0, 1, 2]
    return np.random.default_rng(rows).choice(values, (rows, FEATURES)).astype(dtype)


def forest(prefix, trees, depth, targets_of, seed=0):
    """`targets_of(tree, random)` gives the targets that a leaf votes for."""
    random, lists = np.random.default_rng(seed), defaultdict(list)
    for tree in range(trees):
        levels = [0]
        for node, level in enumerate(levels):
            leaf = level == depth or random.random() < 0.05 * (level + 1)
            fields = {
                "treeids": tree,
                "nodeids": node,
                "modes": "LEAF" if leaf else str(random.choice(list(TESTS))),
                "featureids": int(random.integers(FEATURES)),
                "values": float(random.choice(VALUES[:-1])),
                "missing_value_tracks_true": int(random.integers(2)),
                "truenodeids": 0 if leaf else len(levels),
                "falsenodeids": 0 if leaf else len(levels) + 1,
            }
            for name, value in fields.items():
                lists[f"nodes_{name}"].append(value)
            levels += [] if leaf else [level + 1] * 2
            for target in targets_of(tree, random) if leaf else []:
                weight = float(random.integers(-8, 9)) / 64
                fields = {"treeids": tree, "nodeids": node, "ids": int(target), "weights": weight}
                for name, value in fields.items():
                    lists[f"{prefix}_{name}"].append(value)
    return dict(lists)


VOTING = {
    "one target for each tree": lambda tree, random: [tree % 3],
    "every target": lambda tree, random: range(3),
    "any targets": lambda tree, random: random.permutation(3)[: random.integers(1, 4)],
}


@pytest.mark.parametrize("voting", VOTING)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_every_mode_and_aggregate_matches_onnx_runtime(voting, aggregate):
    trees = forest("target", 19, 5, VOTING[voting])
    settings = {"n_targets": 3, "aggregate_function": aggregate, "base_values": [1.0, 2.0, 3.0]}
    assert_matches_peer("TreeEnsembleRegressor", features(43), **trees, **settings)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
@pytest.mark.parametrize("voting", VOTING)
def test_classifiers_take_every_dtype(dtype, voting):
    trees = forest("class", 4, 4, VOTING[voting])
    assert_matches_peer(
        "TreeEnsembleClassifier", features(99, dtype), **trees, classlabels_int64s=[7, -1, 3]
    )


def test_a_row_s_result_depends_on_neither_its_batch_nor_the_threads():
    x = features(2500)
    model = single("TreeEnsembleRegressor", x, **forest("target", 45, 12, lambda *_: [0]))
    model.graph.input[0].type.tensor_type.shape.dim[0].Clear()
    (whole,), _ = library.run_with_plan(model, [x], threads="1")
    counts = [0, 1, 7, 8, 30, 100, 500, 2500]
    results, _ = library.run_each(model, [[x[:count]] for count in counts], threads="3")
    for count, (y,) in zip(counts, results, strict=True):
        np.testing.assert_array_equal(y, whole[:count], strict=True)
    trees = forest("target", 45, 12, lambda *_: [0])
    assert_matches_peer("TreeEnsembleRegressor", x, **trees, n_targets=1)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
@pytest.mark.parametrize("targets", [1, 3])
def test_post_transforms_match_onnx_runtime(transform, targets):
    weights = [0.2, 0.0, 0.6][:targets] + [0.9, 0.4, 0.1][:targets]
    leaves = votes("target", [1] * targets + [2] * targets, [*range(targets)] * 2, weights)
    settings = {"n_targets": targets, "post_transform": transform}
    assert_matches_peer("TreeEnsembleRegressor", BOTH_LEAVES, **stump(), **leaves, **settings)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("weights", [[0.2, 0.7], [-0.2, 0.3]])
@pytest.mark.parametrize(
    ("voted", "base"), [(0, None), (0, [0.1]), (0, [0.1, 0.15]), (1, None), (1, [0.1])]
)
def test_a_binary_classifier_with_one_score_matches_onnx_runtime(transform, weights, voted, base):
    if transform == "LOGISTIC":
        weights = [-weights[0], -weights[1]]
    assert_matches_peer(
        "TreeEnsembleClassifier",
        BOTH_LEAVES,
        **stump(),
        **votes("class", [1, 2], [voted] * 2, weights),
        classlabels_int64s=[5, 9],
        base_values=base,
        post_transform=transform,
    )


def test_a_binary_classifier_s_label_is_its_likelier_class():
    def labels(leaves, **settings):
        attributes = stump() | leaves | settings | {"classlabels_int64s": [5, 9]}
        return run("TreeEnsembleClassifier", BOTH_LEAVES, **attributes)[0].tolist()

    assert labels(votes("class", [1, 1, 2, 2], [0, 1, 0, 1], [0.8, 0.2, 0.3, 0.7])) == [5, 9]
    assert labels(votes("class", [1, 2], [0, 0], [0.2, 0.7]), post_transform="LOGISTIC") == [9, 9]


@pytest.mark.parametrize("mode", TESTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.1, 0.7, 1.0, -1e-60, 1e60, np.nan])
def test_an_f64_threshold_is_compared_exactly(mode, dtype, threshold):
    with np.errstate(over="ignore"):
        near = dtype(threshold)
    x = np.array([np.nextafter(near, -np.inf), near, np.nextafter(near, np.inf), 3], dtype)
    nodes = stump(nodes_modes=[mode, "LEAF", "LEAF"], nodes_values=None)
    nodes["nodes_values_as_tensor"] = numpy_helper.from_array(np.array([threshold, 0, 0]))
    leaves = votes("target", [1, 2], [0, 0], [1.0, 0.0])
    (y,) = run("TreeEnsembleRegressor", x[:, None], **nodes, **leaves)
    assert y.ravel().tolist() == TESTS[mode](x.astype(np.float64), threshold).tolist()


def by_positions(dtype=np.float32, **changes):
    """One branch, whose true leaf gives 1."""
    attributes = {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_modes": np.array([6], np.uint8),
        "nodes_splits": np.zeros(1, dtype),
        "membership_values": np.array([2, -1, 0, 2, np.inf, np.nan], dtype),
        "nodes_featureids": [0],
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 0],
        "leaf_weights": np.array([1, 0], dtype),
    } | changes
    return {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attributes.items()
    }


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("missing", [0, 1])
def test_a_set_holds_its_members_alone(dtype, missing):
    x = np.array(VALUES, dtype)[:, None]
    attributes = by_positions(dtype, nodes_missing_value_tracks_true=[missing])
    expected = np.where(np.isnan(x), missing, np.isin(x, [2, -1, 0, np.inf])).astype(dtype)
    (y,) = run("TreeEnsemble", x, version=5, **attributes)
    np.testing.assert_array_equal(y, expected, strict=True)


def chain(length, shared):
    """Branch i sends x <= i to the last leaf but one, or if `shared`, onwards like the rest."""
    onwards = list(range(1, length + 1))
    return {
        "nodes_treeids": [0] * (length + 2),
        "nodes_nodeids": list(range(length + 2)),
        "nodes_featureids": [0] * (length + 2),
        "nodes_values": [float(i) for i in range(length + 2)],
        "nodes_modes": ["BRANCH_LEQ"] * length + ["LEAF"] * 2,
        "nodes_truenodeids": (onwards if shared else [length + 1] * length) + [0, 0],
        "nodes_falsenodeids": [*onwards, 0, 0],
    } | votes("target", [length, length + 1], [0, 0], [1.0, 2.0])


@pytest.mark.parametrize(("shared", "expected"), [(False, [2, 2, 1]), (True, [1, 1, 1])])
def test_deep_trees_and_shared_branches_run(shared, expected):
    x = np.array([[0], [4000], [6000]], np.float32)
    assert run("TreeEnsembleRegressor", x, **chain(5000, shared))[0].ravel().tolist() == expected


def test_a_regressor_gives_f64_if_the_file_declares_it():
    x = BOTH_LEAVES.astype(np.float64)
    model = single("TreeEnsembleRegressor", x, **chain(1, shared=False))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    np.testing.assert_array_equal(library.run(model, [x])[0], [[2.0], [1.0]], strict=True)


def test_attribute_values_count_towards_no_limit_while_the_file_holds_them():
    def field(number, payload):
        size = len(payload)
        length = bytes(size >> shift & 127 | 128 * (shift < 28) for shift in range(0, 35, 7))
        return bytes([number << 3 | 2]) + length + payload

    attribute = field(1, b"nodes_treeids") + field(8, bytes(17_000_000))
    node = helper.make_node("Forest", [], ["z"], domain="ai.onnx.ml").SerializeToString()
    graph = single("Binarizer", BOTH_LEAVES).graph.SerializeToString()
    file = helper.make_model(GraphProto()).SerializeToString()
    file += field(7, graph + field(1, node + field(5, attribute)))
    assert [port.name for port in backplane.Model.parse(file).outputs] == ["y"]


def test_ids_need_no_order():
    nodes = stump(nodes_treeids=[4, 4, 4], nodes_nodeids=[9, -3, 2], nodes_truenodeids=[-3, 0, 0])
    leaves = votes("target", [2, -3], [0, 0], [5.0, 6.0]) | {"target_treeids": [4, 4]}
    assert run("TreeEnsembleRegressor", BOTH_LEAVES, **nodes, **leaves)[0].tolist() == [[6], [5]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "node 0 of tree 0 is part of a cycle"),
        ({"nodes_modes": ["BRANCH_LT", "BRANCH_LT", "LEAF"]}, "is part of a cycle"),
        ({"nodes_falsenodeids": [3, 0, 0]}, "nodes_falsenodeids names node 3 of tree 0"),
        ({"nodes_nodeids": [0, 1, 1]}, "node 1 of tree 0 is listed twice"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids has -1"),
        ({"nodes_featureids": [1, 0, 0]}, "read feature 1, and the input has only 1"),
        ({"nodes_values": [0.5]}, "the length of nodes_values is 1, and must be 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "nodes_modes has 'BRANCH'"),
        ({"nodes_treeids": None}, "it has no trees"),
        ({"target_nodeids": [1, 7]}, "target_nodeids names node 7 of tree 0"),
        ({"target_ids": [0, 1]}, "target_ids has 1"),
        ({"n_targets": -1}, "n_targets must be from 1"),
        ({"base_values": [1.0, 2.0]}, "the length of base_values"),
        ({"post_transform": "TANH"}, "post_transform has 'TANH'"),
    ],
)
def test_a_malformed_tree_is_refused_with_the_cause(changes, cause):
    attributes = stump() | votes("target", [1, 2], [0, 0], [1.0, 2.0]) | changes
    with pytest.raises(library.StatusError, match=cause) as error:
        run("TreeEnsembleRegressor", BOTH_LEAVES, **attributes)
    assert error.value.status == library.INVALID


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_trueleafs": [0]}, "node 0 is part of a cycle"),
        ({"nodes_falsenodeids": [2]}, "nodes_falsenodeids has 2"),
        ({"tree_roots": [1]}, "tree_roots has 1"),
        ({"membership_values": None}, "too few sets"),
        ({"nodes_modes": np.array([7], np.uint8)}, "nodes_modes has 7"),
        ({"leaf_targetids": [0, 1]}, "leaf_targetids has 1"),
        ({"aggregate_function": 4}, "aggregate_function cannot be 4"),
    ],
)
def test_a_malformed_tree_of_the_new_form_is_refused_too(changes, cause):
    with pytest.raises(library.StatusError, match=cause):
        run("TreeEnsemble", BOTH_LEAVES, version=5, **by_positions(**changes))


def test_a_tree_past_the_limit_on_depth_is_refused():
    with pytest.raises(library.StatusError, match="over the limit of 65536 branches deep"):
        run("TreeEnsembleRegressor", BOTH_LEAVES, **chain(65537, shared=False))
