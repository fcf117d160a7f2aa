"""The plugin as a whole."""

import onnx
import pytest
from models import zoo
from plugins.cpu.case import ONEDNN, SETUPS, Case, assert_close
from support import cli, library

TRANSFORMERS = [name for name in zoo.tiny_names() if "sdpa" in name and name.endswith("dynamo")]


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_whole_models_are_right_with_each_instruction_set(name):
    inputs = list(
        zoo.inputs(name, batch=2, length=7, past=3 * ("gpt2" in name or "llama" in name)).values()
    )
    expected = library.run(zoo.path(name), inputs, device="reference")
    for setup in SETUPS:
        actual, _ = library.run_with_plan(zoo.path(name), inputs, device="cpu", **setup)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, 1e-5, str(setup))


def test_a_limit_on_the_instructions_takes_bf16_products_away():
    rows = cli.backplane_json("ops", "cpu", "--set", "cpu.isa=avx2")["ops"]
    assert [row["dtypes"][0] for row in rows if row["op"] == "MatMul"] == [["f32"], ["f64"]]


def test_an_unknown_instruction_set_is_named():
    result = cli.backplane("ops", "cpu", "--set", "cpu.isa=mmx", expect=1)
    assert "must be auto, avx512, avx2, dotprod, neon or portable, not 'mmx'" in result.stderr


def test_an_unknown_library_is_named():
    result = cli.backplane("ops", "cpu", "--set", "cpu.library=mkl", expect=1)
    assert "cpu.library must be auto, onednn or own, not 'mkl'" in result.stderr


@pytest.mark.parametrize("choice", ["auto", ONEDNN, "own"])
def test_onednn_is_loaded_only_when_asked_for(tmp_path, choice):
    c = Case()
    y = c.op("Conv", c.input(1, 4, 5, 5), c.input(4, 2, 3, 3), group=2)
    y = c.op("ConvTranspose", y, c.weight(4, 1, 3, 3), group=4, dilations=[3, 3])
    onnx.save(c.model(y), tmp_path / "model.onnx")
    flags = cli.input_flags({"input0": c.inputs[0], "input1": c.inputs[1]}, tmp_path)
    flags = [*flags, "--device", "cpu", "--strict", "--set", f"cpu.library={choice}"]
    trace = cli.backplane("run", tmp_path / "model.onnx", *flags, env={"LD_DEBUG": "files"}).stderr
    assert "cpu.so" in trace and ("dnnl" in trace) == (choice == "onednn")
