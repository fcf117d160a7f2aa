"""The plugin as a whole."""

import pytest
from models import zoo
from plugins.cpu.case import SETUPS, assert_close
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
    assert [row["dtypes"][0] for row in rows if row["op"] == "MatMul"] == [["f32"]]


def test_an_unknown_instruction_set_is_named():
    result = cli.backplane("ops", "cpu", "--set", "cpu.isa=mmx", expect=1)
    assert "cpu.isa must be auto, avx512, avx2 or portable, not 'mmx'" in result.stderr


def test_a_text_model_does_not_load_onednn(tmp_path):
    name = "tiny-bert-sdpa-dynamo"
    flags = [*cli.input_flags(zoo.inputs(name), tmp_path), "--device", "cpu"]
    trace = cli.backplane("run", zoo.path(name), *flags, env={"LD_DEBUG": "files"}).stderr
    assert "cpu.so" in trace and "dnnl" not in trace
