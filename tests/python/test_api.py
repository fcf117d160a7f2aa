import gc
import json
import pickle
import re
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import backplane as bp
import numpy as np
import onnx.parser
import pytest

ADD = """<ir_version: 10, opset_import: ["": 21]>
add (float[n, 2] x, float[n, 2] z) => (float[n, 2] y) { y = Add(x, z) }"""
ENDLESS = """<ir_version: 10, opset_import: ["": 21]>
spin (bool go, float x) => (float y) {
  y = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
    d = Identity(c) w = Neg(v) }>
}"""
ONES = np.ones((1, 2), np.float32)


def parse(text):
    return bp.Model.parse(onnx.parser.parse_model(text).SerializeToString())


@pytest.fixture(scope="module")
def runtime():
    return bp.Runtime({"sim.devices": 1})


def test_a_model_runs_and_says_where(runtime):
    program = runtime.compile(parse(ADD), "sim", {"strict": True})
    (y,) = program.run({"x": ONES, "z": 2 * ONES}, keep_on_device=True)
    assert (y.device, y.dtype, y.shape) == ("sim:0", "f32", (1, 2))
    assert y.numpy().tolist() == [[3, 3]]
    assert json.loads(program.plan().report("json"))["nodes"][0]["device"] == "sim:0"
    assert program.model.inputs[0].shape == ("n", 2)


def test_arrays_go_in_and_out_without_a_copy(runtime):
    array = np.arange(4, dtype=np.float32)
    assert np.shares_memory(np.asarray(bp.from_dlpack(array)), array)
    out = np.zeros((1, 2), np.float32)
    runtime.compile(parse(ADD)).run({"x": ONES, "z": ONES}, outputs=[out])
    assert out.tolist() == [[2, 2]]


def test_a_tensor_keeps_its_array_alive_and_then_lets_go():
    array = np.arange(4.0)
    alive = weakref.ref(array)
    tensor = bp.from_dlpack(array)
    del array
    assert tensor.numpy().tolist() == [0, 1, 2, 3]
    del tensor
    gc.collect()
    assert alive() is None


def test_strided_and_read_only_arrays_are_read_but_never_filled(runtime):
    program = runtime.compile(parse(ADD))
    strided = np.arange(4, dtype=np.float32).reshape(2, 2).T
    frozen = np.ones((2, 2), np.float32)
    frozen.flags.writeable = False
    inputs = {"x": strided, "z": frozen}
    assert program.run(inputs)[0].numpy().tolist() == [[1, 3], [2, 4]]
    with pytest.raises(bp.Error, match="C-contiguous"):
        program.run(inputs, outputs=[strided])
    with pytest.raises(bp.Error, match="read-only"):
        program.run(inputs, outputs=[frozen])


def test_producers_from_before_dlpack_1_work():
    class Old:
        def __dlpack__(self):
            return bp.from_dlpack(ONES).__dlpack__()

    assert np.shares_memory(bp.from_dlpack(Old()).numpy(), ONES)


def test_single_ops_take_python_values(runtime):
    x = np.array([[1, 2], [3, 4]], np.float32)
    tensor = bp.from_dlpack(x)
    assert runtime.op("Add", tensor, tensor).numpy().tolist() == [[2, 4], [6, 8]]
    assert runtime.op("Transpose", x, perm=(1, 0)).numpy().tolist() == [[1, 3], [2, 4]]
    assert runtime.op("LeakyRelu", -x, alpha=0.5).numpy()[0].tolist() == [-0.5, -1]
    assert runtime.op("LeakyRelu", -x, alpha=2).numpy()[0].tolist() == [-2, -4]
    assert runtime.op("Clip", x, None, np.array(2, np.float32)).numpy().max() == 2
    assert runtime.op("Split", x, np.array([1, 1]), outputs=2)[1].numpy().tolist() == [[3, 4]]
    bags = bp.RaggedTensor(np.array([0, 1, 1]), np.array([0, 2, 3]))
    assert runtime.op("EmbeddingBag", x, bags, mode="mean").numpy().tolist() == [[2, 3], [3, 4]]
    assert bags.to_padded(np.array(-1))[0].numpy().tolist() == [[0, 1], [1, -1]]


def test_errors_name_the_cause_and_survive_pickling(runtime):
    with pytest.raises(bp.Error, match="wrong dtype") as caught:
        runtime.compile(parse(ADD)).run({"x": ONES, "z": np.ones((1, 2))})
    assert pickle.loads(pickle.dumps(caught.value)).status == bp.Status.INVALID
    with pytest.raises(TypeError, match="not list"):
        runtime.op("Relu", [1.0])


def test_a_run_releases_the_gil_and_can_be_cancelled(runtime):
    cancel = bp.Cancel()
    threading.Timer(0.05, cancel.set).start()
    inputs = {"go": np.array(True), "x": np.array(1, np.float32)}
    with pytest.raises(bp.Error) as caught:
        runtime.compile(parse(ENDLESS)).run(inputs, cancel=cancel)
    assert caught.value.status == bp.Status.CANCELLED


def test_a_context_carries_state(runtime):
    context = bp.Context(runtime.compile(parse(ADD).select(["y", "x"])))
    context.carry("y", "x")
    context.run({"x": ONES, "z": ONES})
    carried, before = context.run({"z": ONES}, trace=True)
    assert carried is None
    assert before.numpy().tolist() == [[2, 2]]
    assert json.loads(context.trace())["traceEvents"]


def test_the_log_goes_to_a_callback_while_a_program_lives():
    lines = []
    options = {"sim.devices": 1, "sim.fault": "refuse_shape:Add", "log": "info"}
    program = bp.Runtime(options, lambda *line: lines.append(line)).compile(parse(ADD), "sim")
    program.run({"x": ONES, "z": ONES})
    assert any(level == 20 and "rerouted" in text for level, text in lines)


def test_the_package_runs_the_cli_and_exits_quietly():
    folder = Path(bp.__file__).parents[1]
    version = subprocess.check_output([sys.executable, "-m", "backplane", "--version"], cwd=folder)
    assert bp.__version__ in version.decode()
    assert (
        f'version = "{bp.__version__}"'
        in (Path(__file__).parents[2] / "pyproject.toml").read_text()
    )
    leak = "import backplane as b, numpy as n; r = b.Runtime(log=print); "
    leak += "t = [r, r.op('Neg', n.ones(1))]; t.append(t)"
    done = subprocess.run([sys.executable, "-c", leak], cwd=folder, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_stub_lists_what_the_extension_has():
    stub = (Path(bp.__file__).parent / "_native.pyi").read_text()
    for name, body in re.findall(r"^class ([A-Z]\w+):\n((?:(?:    .*)?\n)+)", stub, re.M):
        public = {member for member in dir(getattr(bp, name)) if not member.startswith("_")}
        assert public == set(re.findall(r"def ([a-z]\w*)", body)), name


@pytest.mark.models
def test_pytorch_tensors_go_in_and_out_without_a_copy(runtime):
    import torch

    x = torch.arange(4, dtype=torch.bfloat16)
    assert torch.from_dlpack(bp.from_dlpack(x)).data_ptr() == x.data_ptr()
    assert torch.from_dlpack(runtime.op("Add", x, x)).tolist() == [0, 2, 4, 6]
