"""devices, ops, plan, run and bench, as a user types them."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import cli, model_text
from support.build import BUILD, shell

COMMANDS = ["devices", "ops", "info", "plan", "compile", "run", "bench", "compare", "check", "new"]
SIM = ["--set", "sim.devices=1", "--set", "sim.ops=MatMul", "--device", "sim"]
X = model_text.noise(2, 3)
W = model_text.noise(3, 4, seed=1)


@pytest.fixture
def model(tmp_path):
    graph = "(float[N,3] x) => (float[N,4] y) { product = MatMul(x, w) y = Softmax(product) }"
    return model_text.save(tmp_path, graph, w=W)


@pytest.fixture
def x_flags(tmp_path):
    return cli.input_flags({"x": X}, tmp_path)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(command):
    assert command in cli.backplane("--help").stdout
    assert f"\n  backplane {command}" in cli.backplane(command, "--help").stdout
    assert cli.backplane("help", command).stdout == cli.backplane(command, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "devices"),
        ("chekc cpu", "'chekc' is not a command; they are devices, ops"),
        ("help chekc", "'chekc' is not a command"),
        ("--json devices", "'--json' must follow a command"),
        ("plan m.onnx --devcie cpu", "plan has no flag '--devcie'; it has --help, --device"),
        ("run m.onnx x.npy", "'x.npy' is one argument too many"),
        ("plan m.onnx --device build/acme.so", "--plugin FILE"),
        ("plan m.onnx --target build/acme.so", "--plugin FILE"),
        ("bench m.onnx --runs 1.5", "whole number"),
        ("run", "MODEL"),
        ("new acme --kind npu", "npu"),
        ("devices --loud", "--loud"),
        ("devices --set threads", "KEY=VALUE"),
        ("devices --threads 0", "--threads"),
        ("plan m.onnx --json --dot", "--dot"),
        ("plan m.onnx --precision f8", "f8"),
        ("run m.onnx --input x.npy", "NAME=FILE"),
        ("bench m.onnx --runs 0", "--runs"),
        ("compare m.onnx --tolerance nan", "--tolerance"),
        ("check cpu --timeout nan", "--timeout"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_cause(arguments, cause):
    result = cli.backplane(*arguments.split(), expect=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_devices_lists_the_view_and_each_plugin():
    report = cli.backplane_json("devices", "--set", "sim.devices=2", "--threads", 1)
    devices = {device["name"]: device for device in report["devices"]}
    assert {"cpu:0", "reference:0", "sim:0", "sim:1"} <= devices.keys()
    assert devices["sim:1"]["id"] == "sim-1"
    assert 0 < devices["sim:1"]["memory_free"] <= devices["sim:1"]["memory_total"]
    assert all({"name", "state", "reason"} <= plugin.keys() for plugin in report["plugins"])
    assert report["threads"] == 1


def test_ops_writes_a_target_file_that_plan_reads(model, tmp_path):
    target = tmp_path / "target.json"
    target.write_text(cli.backplane("ops", "sim", *SIM[:4], "--json").stdout)
    nodes = cli.plan(model, "--target", target)["nodes"]
    assert [(node["op"], node["how"]) for node in nodes] == [
        ("MatMul", "native"),
        ("Softmax", "rerouted"),
    ]


def test_plan_prints_a_summary_every_node_or_a_picture(model):
    assert "rerouted" in cli.backplane("plan", model, *SIM).stdout
    assert "product" in cli.backplane("plan", model, *SIM, "--nodes").stdout
    assert cli.backplane("plan", model, *SIM, "--dot").stdout.startswith("digraph")


def test_strict_names_the_node_that_would_be_rerouted(model):
    assert "Softmax" in cli.backplane("plan", model, *SIM, "--strict", expect=1).stderr


def test_a_pinned_node_may_have_an_equals_sign_in_its_name(model):
    proto = onnx.load(model)
    proto.graph.node[0].name = "a=b"
    assert cli.plan(proto, "--set", "pin.a=b=reference")["nodes"][0]["device"] == "reference:0"


def test_the_opset_option_reaches_the_model(model):
    proto = onnx.load(model)
    proto.opset_import[0].version = 99
    onnx.save(proto, model)
    assert "opset" in cli.backplane("plan", model, expect=1).stderr
    assert len(cli.plan(model, "--set", "opset=23")["nodes"]) == 2


def test_run_writes_outputs_a_report_and_a_trace(model, x_flags, tmp_path):
    out, report, trace = tmp_path / "new/folder", tmp_path / "report.json", tmp_path / "trace.json"
    flags = ["--output-dir", out, "--report", report, "--trace", trace]
    result = cli.backplane("run", model, *x_flags, *SIM, *flags)

    powers = np.exp(X @ W)
    np.testing.assert_allclose(
        np.load(out / "output_0.npy"), powers / powers.sum(1, keepdims=True), rtol=1e-5
    )
    assert json.loads(report.read_text())["nodes"][0]["device"] == "sim:0"
    assert "product" in json.dumps(json.loads(trace.read_text()))
    assert "f32[2, 4]" in result.stdout
    assert "sim:0" in result.stdout


def test_an_input_with_a_default_may_be_given_or_left_out(tmp_path):
    model = model_text.save(
        tmp_path, "(float[2] x, float[2] w) => (y) { y = Mul(x, w) }", w=np.float32([2, 3])
    )
    x, w = np.float32([1, 2]), np.float32([5, 7])
    assert cli.run(model, {"x": x})[0].tolist() == [2, 6]
    assert cli.run(model, {"x": x, "w": w})[0].tolist() == [5, 14]
    for command in ("bench", "compare"):
        generated = cli.backplane(command, model, *cli.input_flags({"w": w}, tmp_path)).stderr
        assert generated.startswith("Generated x f32[2]\n")


def test_a_dtype_that_npy_lacks_is_written_as_a_tensor_proto(tmp_path):
    model = model_text.save(tmp_path, "(float[2] x) => (bfloat16[2] y) { y = Cast<to=16>(x) }")
    flags = cli.input_flags({"x": np.float32([1.5, -3])}, tmp_path)
    assert "1.5 -3" in cli.backplane("run", model, *flags).stdout
    cli.backplane("run", model, *flags, "--output-dir", tmp_path)
    assert onnx.load_tensor(tmp_path / "output_0.pb").raw_data == bytes.fromhex("c03f40c0")


@pytest.mark.parametrize(
    "dtype",
    [
        "FLOAT16",
        "BFLOAT16",
        "FLOAT8E4M3FN",
        "FLOAT8E4M3FNUZ",
        "FLOAT8E5M2",
        "FLOAT8E5M2FNUZ",
        "FLOAT4E2M1",
        "INT4",
        "INT8",
        "INT64",
    ],
)
def test_run_prints_the_values_of_any_dtype(tmp_path, dtype):
    number = getattr(TensorProto, dtype)
    x = np.float32([-6, 0.013, 1.5, 3]).astype(helper.tensor_dtype_to_np_dtype(number))
    ports = [helper.make_tensor_value_info(name, number, [4]) for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node("Identity", ["x"], ["y"])], "g", ports[:1], ports[1:]
    )
    model = cli.model_file(helper.make_model(graph), tmp_path)
    line = cli.backplane("run", model, *cli.input_flags({"x": x}, tmp_path)).stdout.splitlines()[1]
    np.testing.assert_allclose(np.float32(line.split()[2:]), x.astype(np.float32), rtol=1e-4)


def test_names_from_a_model_stay_text(tmp_path):
    hostile = "../\x1b[2Jescape"
    ports = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [1]) for n in ("a", "a=b", hostile)
    ]
    graph = helper.make_graph(
        [helper.make_node("Sub", ["a", "a=b"], [hostile])], "g", ports[:2], ports[2:]
    )
    model = cli.model_file(helper.make_model(graph), tmp_path)
    np.save(tmp_path / "k=5.npy", np.float32([5]))
    np.save(tmp_path / "k=2.npy", np.float32([2]))
    flags = ["--input", "a=k=5.npy", "--input", "a=b=k=2.npy", "--output-dir", "out"]

    assert "\x1b" not in cli.backplane("run", model, *flags, cwd=tmp_path).stdout
    assert np.load(tmp_path / "out/output_0.npy") == 3
    assert sorted(os.listdir(tmp_path)) == ["k=2.npy", "k=5.npy", "model.onnx", "out"]


def failure(*arguments):
    result = cli.backplane(*arguments, expect=1)
    assert result.stderr.startswith("error: ")
    assert result.stdout == ""
    return result.stderr


def test_a_missing_or_cut_off_model_is_named(model, tmp_path):
    assert "absent.onnx" in failure("run", tmp_path / "absent.onnx")
    model.write_bytes(model.read_bytes()[:60])
    assert "model.onnx" in failure("plan", model)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, ["missing", "'x'"]),
        ({"z": X}, ["'z'", "'x'"]),
        ({"x": X.astype(np.float64)}, ["'x'", "f64", "f32"]),
        ({"x": X.T}, ["'x'", "[3, 2]"]),
    ],
)
def test_a_wrong_input_is_named(model, tmp_path, inputs, words):
    message = failure("run", model, *cli.input_flags(inputs, tmp_path))
    assert all(word in message for word in words), message


def test_a_bad_file_device_or_option_is_named(model, tmp_path):
    assert "absent.npy" in failure("run", model, "--input", f"x={tmp_path}/absent.npy")
    assert "model.onnx" in failure("devices", "--plugin", model)
    assert "'gpu'" in failure("plan", model, "--device", "gpu")
    assert "'threads'" in failure("devices", "--set", "thread=1")


@pytest.mark.parametrize("flag", ["--output-dir", "--report", "--trace"])
def test_an_unwritable_output_is_an_error(model, x_flags, flag):
    assert "model.onnx/below" in failure("run", model, *x_flags, flag, model / "below")


@pytest.mark.parametrize("command", ["devices", "--help"])
def test_a_closed_pipe_is_an_error_and_not_a_signal(command):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([cli.BINARY, command], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr


@pytest.fixture
def text_model(tmp_path):
    """Fails unless each input is valid for what its name says."""
    graph = """(int64[B,L] input_ids, int64[B,L] token_type_ids, int64[B,L] attention_mask) => (y) {
        words = Gather(vocabulary, input_ids)
        types = Gather(two_types, token_type_ids)
        sum = Add(words, types)
        gaps = Sub(attention_mask, one)
        unmasked = Gather(only_row, gaps)
        y = Add(sum, unmasked)
    }"""
    rows = {"vocabulary": 10, "two_types": 2, "only_row": 1}
    tables = {name: model_text.noise(count, 4) for name, count in rows.items()}
    return model_text.save(tmp_path, graph, one=np.array(1), **tables)


def test_bench_generates_valid_inputs_that_follow_one_given_shape(text_model):
    result = cli.backplane("bench", text_model, "--shape", "input_ids=3x17", "--runs", 4, "--json")
    figures = json.loads(result.stdout)
    assert figures["runs"] == 4
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    assert {"load_ms", "first_run_ms"} <= figures.keys()
    assert "attention_mask i64[3, 17]" in result.stderr


def test_a_number_with_a_leading_zero_is_decimal(model):
    assert cli.backplane_json("bench", model, "--runs", "010")["runs"] == 10


def test_bench_takes_open_dimensions_from_a_given_input(text_model, tmp_path):
    flags = cli.input_flags({"input_ids": np.zeros((2, 5), np.int64)}, tmp_path)
    assert "token_type_ids i64[2, 5]" in cli.backplane("bench", text_model, *flags).stderr


def test_a_generated_mask_covers_the_cache_and_the_new_tokens(tmp_path):
    graph = """(int64[B,L] ids, int64[B,T] mask, float[B,2,P,4] past_k, float[B,2,P,4] past_v)
        => (y) { y = Neg(mask) }"""
    shapes = ["--shape", "ids=1x3", "--shape", "past_k=1x2x9x4"]
    generated = cli.backplane("bench", model_text.save(tmp_path, graph), *shapes).stderr
    assert "mask i64[1, 12]" in generated
    assert "past_v f32[1, 2, 9, 4]" in generated


@pytest.mark.parametrize("shape", ["1x", "x3", "1,3", "-1x3", "1x99999999999999999999"])
def test_a_malformed_shape_is_wrong_usage(model, shape):
    assert "1x128" in cli.backplane("bench", model, f"--shape=x={shape}", expect=2).stderr


def test_an_absurd_shape_is_refused(model):
    failure("bench", model, "--shape", f"x={2**61}x3")


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_the_digits_sample_reads_its_digits_and_says_where(device):
    output = shell(BUILD / "bin/digits", device)
    assert "8 of 8 match their labels" in output
    assert f"{device}:0" in output


def test_ops_shows_a_dtype_for_every_op():
    _, *rows, _ = cli.backplane("ops", "reference").stdout.splitlines()
    assert [row for row in rows if "x" not in row.split()] == []
