"""How the PyTorch back end treats weights, memory, gradients and what it cannot convert."""

import copy
import gc
import os
import subprocess
import sys
import weakref

import backplane
import pytest
from support.build import shell, tool
from support.cli import ROOT

pytestmark = pytest.mark.hosts
torch = pytest.importorskip("torch")
nn, assert_close = torch.nn, torch.testing.assert_close


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def builds(monkeypatch):
    """Gains an item for each program that is built."""
    from backplane.pytorch._graph import Graph

    made, model = [], Graph.model

    def counting(graph, weights):
        if weights:
            made.append(len(weights))
        return model(graph, weights)

    monkeypatch.setattr(Graph, "model", counting)
    return made


def compiled(function, **options):
    return torch.compile(function, backend="backplane", options=options)


def explain(*args):
    import backplane.pytorch

    return backplane.pytorch.explain(*args)


def network():
    return nn.Sequential(nn.Linear(96, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 3)).eval()


def test_the_back_end_is_found_with_no_import():
    script = """
import sys, torch
assert "backplane" not in sys.modules
assert torch.compile(lambda x: x + 1, backend="backplane")(torch.ones(1)) == 2
assert "backplane.pytorch" in sys.modules and not {"onnx", "onnxscript"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    script = "import sys, backplane; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_a_plugin_with_one_op_runs_it(tmp_path):
    # This one's Neg is wrong on purpose, so the result shows whose kernel ran.
    source = (ROOT / "samples/plugins/minimal.c").read_text()
    (tmp_path / "marked.c").write_text(source.replace("= -elements(x)", "= 100 - elements(x)"))
    plugin, headers = tmp_path / "minimal.so", ROOT / "sdk/include"
    shell(
        tool("CMAKE_C_COMPILER"),
        "-shared",
        "-fPIC",
        "-I",
        headers,
        tmp_path / "marked.c",
        "-o",
        plugin,
    )
    x = torch.randn(4, 5)
    report = explain(compiled(lambda x: (-x.sin()).sum(1), plugin=plugin, device="minimal"), x)
    assert_close(report.result, (100 - x.sin()).sum(1))
    devices = {node.op: node.device for node in report.plans[0].nodes}
    assert (devices["Neg"], devices["Sin"]) == ("minimal:0", "cpu:0")


@pytest.mark.parametrize(
    ("options", "named"),
    [({"thraeds": 1}, "threads"), ({"device": "absent"}, "absent"), ({"weights": "x"}, "weights")],
)
def test_a_wrong_option_is_an_error(options, named):
    with pytest.raises(RuntimeError, match=named):
        compiled(lambda x: x + 1, **options)(torch.ones(2))


def test_models_of_one_class_keep_their_own_weights(builds):
    models, x = [network() for _ in range(3)], torch.randn(2, 96)
    pairs = [(model, compiled(model)) for model in models]
    for model, fast in pairs * 3:
        assert_close(fast(x), model(x))
    assert len(builds) == 3


def _train(model):
    model.train()(torch.randn(8, 96))
    model.eval()


CHANGES = {
    "one element": lambda m: m[0].weight[5, 7].add_(3),
    "state dict": lambda m: m.load_state_dict(network().state_dict()),
    "new parameter": lambda m: setattr(m[0], "weight", nn.Parameter(torch.randn(64, 96))),
    "new data": lambda m: setattr(m[0].weight, "data", torch.randn(64, 96)),
    "all through data": lambda m: m[0].weight.data.mul_(2),
    "one element of a small weight through data": lambda m: m[3].weight.data[1].add_(3),
    "running statistics": _train,
    "moved to shared memory": lambda m: m.share_memory(),
}


def test_a_changed_weight_is_seen():
    x = torch.randn(2, 96)
    for name, change in CHANGES.items():
        model = network()
        fast = compiled(model)
        for _ in range(5):
            fast(x)
        change(model)
        assert_close(fast(x), model(x), msg=name)


def test_weights_made_in_inference_mode_are_watched_too():
    with torch.inference_mode():
        model, x = network(), torch.randn(2, 96)
        fast = compiled(model)
        fast(x)
        model[0].weight.mul_(2)
        assert_close(fast(x), model(x))


def test_live_weights_show_any_change(builds):
    model, x = network(), torch.randn(2, 96)
    fast = compiled(model, weights="live")
    fast(x)
    model[0].weight.data[:, 7] += 3
    assert_close(fast(x), model(x))
    assert not builds


@pytest.mark.parametrize("change", ["one element", "new parameter"])
def test_a_weight_that_keeps_changing_is_fed_until_it_settles(builds, change):
    model, x = network(), torch.randn(2, 96)
    fast = compiled(model)
    for _ in range(12):
        assert_close(fast(x), model(x))
        CHANGES[change](model)
    assert builds == [8, 8, 7]
    for _ in range(60):
        assert_close(fast(x), model(x))
    assert builds == [8, 8, 7, 8]


def test_a_models_memory_goes_with_it():
    x = torch.randn(2, 96)
    # PyTorch itself may hold on to the model that it traced.
    compiled(network())(x)
    model = network()
    compiled(model)(x)
    storage = weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect()
    assert storage() is None


def test_what_cannot_be_converted_runs_in_pytorch_between_few_parts():
    def function(x):
        a = torch.lgamma(x.exp()) + 1
        b = torch.sort(x * 2).values.T.sin().T
        return a * b

    x = torch.randn(3, 4)
    report = explain(compiled(function), x)
    assert_close(report.result, function(x))
    assert len(report.plans) == 2
    assert [each.op for each in report.fallbacks] == ["aten.lgamma.default", "aten.sort.default"]
    assert f"aten.sort.default: there is no converter for it ({__file__}:" in str(report)


def test_other_dtypes_and_shapes_that_depend_on_data_stay_right():
    def function(x):
        return torch.fft.rfft(x + 1).abs() * 2, (x * 2)[x > 0].exp().sum() + x

    x = torch.randn(8)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        report = explain(compiled(function), x)
    assert_close(report.result, function(x))
    assert "it has a tensor of torch.complex64" in str(report)
    assert "it has a shape that depends on data" in str(report)


def test_a_product_without_a_fast_kernel_stays_in_pytorch():
    x = torch.randn(3, 3, 3, dtype=torch.float64)
    report = explain(compiled(lambda x: torch.conv1d(x, x)), x)
    assert_close(report.result, torch.conv1d(x, x))
    assert [each.reason for each in report.fallbacks] == ["Backplane has only a slow Conv for f64"]


def test_numbers_that_vary_do_not_compile_again():
    def function(x, n):
        return x[:n].sum(0) * n, x.new_ones(n // 2 + x.shape[0]), (x + 1).shape[0] * 2

    fast = torch.compile(function, backend="backplane", dynamic=True)
    fast(torch.randn(9, 3), 4)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows, n in [(9, 5), (12, 7), (9, 6)]:
            x = torch.randn(rows, 3)
            assert_close(fast(x, n), function(x, n))


def test_mutated_inputs_and_buffers():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x[0]
            x[1].mul_(2)
            return x + self.total

    ours, theirs, x = Counter(), Counter(), torch.randn(2, 3)
    fast, y = compiled(ours), x.clone()
    for _ in range(3):
        assert_close((fast(x), x, ours.total), (theirs(y), y, theirs.total))


def test_outputs_share_memory_as_in_eager_mode():
    def function(x):
        y = x + 1
        return x[1], y, y.T[1:], y.clone(), x.clone(), x + 1, torch.ones(2)

    fast, x = compiled(function), torch.randn(3, 4)
    for _ in range(2):
        a, b = x.clone(), x.clone()
        ours, theirs = fast(a), function(b)
        for results in (ours, theirs):
            for index, result in enumerate(results):
                result.add_(index + 1)
        assert_close((a, ours), (b, theirs), check_stride=True)


def test_inputs_of_any_layout():
    def function(*tensors):
        return [x * 2 for x in tensors]

    x = torch.randn(4, 6, 5)
    inputs = [x.permute(2, 0, 1), x[:, ::2], x[1:], x[0, 0].expand(3, 5), x[0, 0, 0], x[:0]]
    assert_close(compiled(function)(*inputs), function(*inputs), check_stride=True)


def test_dense_tensors_cross_without_a_copy(monkeypatch):
    seen, run = [], backplane.Program.run

    def recording(program, inputs, outputs):
        seen.extend(backplane.from_dlpack(x).numpy() for x in (*inputs.values(), *outputs))
        return run(program, inputs, outputs=outputs)

    monkeypatch.setattr(backplane.Program, "run", recording)
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    y = compiled(lambda x: x.relu())(x)
    assert [array.ctypes.data for array in seen] == [x.data_ptr(), y.data_ptr()]


def test_training_mode_draws_pytorchs_numbers_and_keeps_statistics():
    ours = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.BatchNorm1d(8), nn.Dropout(0.2))
    theirs, x = copy.deepcopy(ours), torch.randn(6, 8)
    results = []
    for model in (compiled(ours), theirs):
        torch.manual_seed(1)
        results.append([model(x), model(x)])
    assert_close(*results)
    assert_close(ours.state_dict(), theirs.state_dict())


def test_calls_that_need_gradients_go_to_pytorch():
    model, x = network(), torch.randn(2, 96)
    fast = compiled(model)
    with torch.enable_grad():
        report = explain(fast, x)
        ours, theirs = (
            torch.autograd.grad(y.sum(), model[0].weight) for y in (report.result, model(x))
        )
    assert_close(ours, theirs)
    assert not report.plans and "needs gradients" in str(report)
    assert len(explain(fast, x).plans) == 1
    with torch.enable_grad():
        assert len(explain(compiled(torch.no_grad()(lambda x: model(x))), x).plans) == 1
