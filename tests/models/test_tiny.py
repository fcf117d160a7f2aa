"""Small models in the forms of both of PyTorch's exporters, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support import graphs, library

from models import checks, peer, zoo

NAMES = zoo.tiny_names()
TRANSFORMERS = [name for name in NAMES if "resnet" not in name]
TEXT = [name for name in TRANSFORMERS if "vit" not in name]
DECODERS = [name for name in TEXT if "bert" not in name]


def batches(name):
    """Shapes come and come back. A decoder's later rows are padded on the left."""
    shapes = [(1, 5, 0), (3, 9, 0), (2, 1, 6), (1, 5, 0), (4, 17, 3)]
    return [
        zoo.inputs(name, batch, length, past if name in DECODERS else 0, seed)
        for seed, (batch, length, past) in enumerate(shapes)
    ]


@pytest.mark.parametrize("name", NAMES)
def test_one_program_serves_changing_shapes_on_cpu(name):
    plan = checks.assert_matches(name, batches(name), device="cpu", guard="on")
    checks.assert_heavy_work_on_cpu(plan)
    if name in TRANSFORMERS:
        checks.assert_raised(plan)


@pytest.mark.parametrize("name", NAMES)
def test_reference_gives_the_same_answers(name):
    checks.assert_matches(name, batches(name)[:3], device="reference")


@pytest.mark.parametrize("name", [name for name in NAMES if "int8" not in name])
def test_a_device_with_only_matmul_gets_every_matrix_product(name):
    options = {"sim.devices": "1", "sim.ops": "MatMul"}
    plan = checks.assert_matches(name, batches(name)[:3], device="sim", **options)
    assert checks.devices_of(plan, "MatMul", "Gemm") == {"sim:0"}


@pytest.mark.parametrize("device", ["cpu", "reference", "sim"])
@pytest.mark.parametrize("name", [name for name in TEXT if name.endswith(("traced", "dynamo"))])
def test_a_wholly_masked_row_gives_what_the_file_says(name, device):
    inputs = zoo.inputs(name, batch=3, length=6)
    inputs["attention_mask"][1] = 0
    checks.assert_matches(
        name, [inputs], device=device, **{"sim.devices": "1", "sim.ops": "MatMul"}
    )


@pytest.mark.parametrize("name", DECODERS)
def test_decoding_from_the_cache_agrees_with_reading_the_whole_text(name):
    inputs = zoo.inputs(name, batch=2, length=6)
    ids, mask, positions, *cache = inputs.values()
    whole = library.run(zoo.path(name), list(inputs.values()))[0]
    for start, end in [(0, 4), (4, 5), (5, 6)]:
        step = [ids[:, start:end], mask[:, :end], positions[:, start:end], *cache]
        logits, *cache = library.run(zoo.path(name), [np.ascontiguousarray(x) for x in step])
    assert peer.relative_error([logits], [whole[:, -1:]]) < checks.TOLERANCE


@pytest.mark.parametrize("name", ["tiny-gpt2-sdpa-traced", "tiny-llama-eager-dynamo"])
def test_a_decoder_inside_the_branches_of_an_if_is_raised(name):
    """Optimum merges a decoder's two graphs so, with the weights outside both."""
    model = onnx.load(zoo.path(name))
    graph = model.graph
    branch = onnx.helper.make_graph(graph.node, "branch", [], graph.output)
    results = [f"merged_{port.name}" for port in graph.output]
    choice = onnx.helper.make_node(
        "If", ["cached"], results, then_branch=branch, else_branch=branch
    )
    del graph.node[:]
    graph.node.append(choice)
    graph.input.append(graphs.port("cached", np.array([True])))
    for port, result in zip(graph.output, results, strict=True):
        port.name = result

    steps = [zoo.inputs(name, 2, 5, past) for past in (0, 3)]
    feeds = [[*step.values(), np.array([i > 0])] for i, step in enumerate(steps)]
    outputs, plan = library.run_each(model, feeds, device="cpu")
    for step, got in zip(steps, outputs, strict=True):
        expected = peer.session(zoo.path(name)).run(None, step)
        assert peer.relative_error(got, expected) < checks.TOLERANCE
    checks.assert_heavy_work_on_cpu(plan)
    checks.assert_raised(plan)


@pytest.mark.parametrize("name", ["tiny-bert-sdpa-dynamo", "tiny-resnet-traced"])
def test_without_the_cpu_plugin_reference_answers_and_says_so(name, tmp_path):
    checks.assert_matches_without_cpu_plugin(name, tmp_path)
