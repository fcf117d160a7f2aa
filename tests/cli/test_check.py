"""`backplane check` and `backplane compare` pass right plugins, and find each kind of mistake."""

import json
import os
import shlex
import subprocess
from xml.etree import ElementTree

import pytest
from support import cli, model_text
from support.build import BUILD

FAULTY = BUILD / "tests/cli/faulty.so"
SIM = ["--set", "sim.devices=2"]


def check(*arguments, expect=0):
    return json.loads(cli.backplane("check", *arguments, "--json", expect=expect).stdout)


def cases(report, result):
    """The reason for each case with this result, by name."""
    return {c["name"]: c.get("reason") for c in report["cases"] if c["result"] == result}


def mistake(name):
    """The flags for MISTAKE or KIND:MISTAKE."""
    kind, _, name = name.rpartition(":")
    return ["--set", f"faulty.mistake={name}", *(["--set", f"faulty.kind={kind}"] if kind else [])]


def test_cpu_passes():
    report = check("cpu")
    assert report["failed"] == 0
    assert {
        "MatMul/f32/large",
        "MatMul/f32/huge",
        "MatMulNBits/f32/8-bit-inputs",
        "Attention/f32/carried",
        "GroupQueryAttention/f32/carried",
        "Conv/u8,i8/quantized-dilations-per-channel",
    } <= cases(report, "passed").keys()


def test_sim_passes_and_every_case_is_one_that_reference_can_run():
    report = check("sim", *SIM)
    names = [case["name"] for case in report["cases"]]
    assert len(set(names)) == len(names) == report["passed"] + report["skipped"]
    assert {"memory/copy-with-peer", "Add/i64/long", "Conv/f32/queued"} <= cases(
        report, "passed"
    ).keys()
    assert set(cases(report, "skipped").values()) <= {"declared, but has no cases"}


def test_a_device_with_only_quantised_rows_passes_a_case_for_each():
    flags = ["sim", *SIM, "--set", "sim.quantized=on"]
    passed = cases(check(*flags), "passed")
    assert {"Conv/u8,i8/quantized-relu", "Conv/i8,i8/quantized-then-Add"} <= passed.keys()
    rows = cli.backplane_json("ops", *flags)["quantized"]
    assert {row["op"] for row in rows} <= {name.split("/")[0] for name in passed}


@pytest.mark.parametrize(
    ("fault", "words"),
    [("fail", "sim"), ("wrong", "wrong"), ("overrun", "outside"), ("crash", "crashed")],
)
def test_a_fault_of_sim_fails_that_op_and_the_run_goes_on(fault, words):
    declared = ["--set", "sim.ops=Abs,Relu", "--set", "sim.dtypes=f32"]
    report = check("sim", *SIM, *declared, "--set", f"sim.fault={fault}:Abs", expect=1)
    failed = cases(report, "failed")
    assert words in failed["Abs/f32/shapes"]
    assert all(name.startswith("Abs/") for name in failed)
    assert "Relu/f32/shapes" in cases(report, "passed")


def test_what_a_plugin_never_claimed_is_skipped_and_counted():
    report = check(FAULTY)
    skipped = cases(report, "skipped")
    assert skipped["Softmax"] == "not declared"
    assert "only matrices" in skipped["MatMul/f32/batched"]
    assert report["skipped"] == len(skipped)
    assert "Conv/f32/dilations" in cases(report, "passed")


@pytest.mark.parametrize(
    ("name", "case", "words"),
    [
        ("ignores-dilations", "Conv/f32/dilations", "elements are wrong"),
        ("computes-in-tf32", "MatMul/f32/large", "elements are wrong"),
        ("drops-nan", "Relu/f32/nonfinite", "is 0, not nan"),
        ("leaves-zeros-unwritten", "Relu/f32/shapes", "never written"),
        ("writes-past-the-end", "Relu/f32/shapes", "outside"),
        ("writes-to-input", "Relu/f32/shapes", "wrote to its input"),
        ("clears-output-first", "Relu/f32/in-place", "elements are wrong"),
        ("fusion-forgets-relu", "MatMul/f32/fused-relu-alone", "elements are wrong"),
        ("exits", "Relu/f32/scalar", "exited"),
        ("assumes-alignment", "Relu/f32/odd", "crashed"),
        ("mistypes-an-op", "SoftMax", "op reference"),
        ("names-onnxs-domain", "ai.onnx::Abs", "op reference"),
        ("fusions:wrong-scale", "Add/u8/quantized", "elements are wrong"),
        ("fusions:truncates-codes", "Conv/i8,i8/quantized", "one step off"),
        ("fusions:one-scale-for-all", "Conv/u8,i8/quantized-per-channel", "elements are wrong"),
        ("fusions:wrong-pool", "AveragePool/u8/quantized", "elements are wrong"),
        ("fusions:fusion-ignores-dilations", "Conv/u8,i8/quantized-dilations", "are wrong"),
        ("fusions:drops-shared-value", "Conv/u8,i8/quantized-keeps-result", "never written"),
        ("concurrent:shares-a-buffer", "MatMul/f32/concurrent", "when runs overlap"),
        ("leaks-host-memory", "Relu/f32/repeated", "of host memory for each run"),
        ("memory:leaks-device-memory", "Relu/f32/repeated", "256 B of device memory for each run"),
        ("memory:leaks-its-weights", "MatMul/f32/repeated", "device memory for each program"),
        ("silent:leaks-its-weights", "MatMul/f32/repeated", "memory for each program"),
        ("memory:never-frees", "memory/repeated", "device memory for each buffer"),
        ("has-20-bit-indices", "Relu/f32/huge", "elements are wrong"),
        ("counts-five-axes", "Relu/f32/rank-6", "never written"),
        ("reads-past-the-end", "Relu/f32/shapes", "past the end of its input"),
        ("memory:masks-what-it-overreads", "Relu/f32/shapes", "outside an input"),
        ("leaves-rounding-changed", "Relu/f32/shapes", "floating-point mode"),
        ("resets-rounding", "Relu/f32/repeated", "floating-point mode"),
        ("changes-rounding-on-load", "device/open", "floating-point mode"),
        ("crash-on-close", "device/close", "while closing"),
    ],
)
def test_a_mistake_is_found(name, case, words):
    report = check(FAULTY, *mistake(name), "--filter", case, expect=1)
    assert words in cases(report, "failed")[case]


@pytest.mark.parametrize(
    ("kind", "case"),
    [
        ("fusions", "graph/f32/Relu-Sub-2"),
        ("concurrent", "MatMul/f32/concurrent"),
        ("memory", "memory/repeated"),
        ("silent", "Relu/f32/huge"),
    ],
)
def test_each_kind_of_plugin_passes_without_a_mistake(kind, case):
    assert case in cases(check(FAULTY, "--set", f"faulty.kind={kind}"), "passed")


def test_a_pattern_that_is_only_claimed_is_checked():
    flags = [FAULTY, "--filter", "Conv/u8,i8/quantized"]
    assert check(*flags, "--set", "faulty.kind=claims")["passed"] == 1
    assert check(*flags, *mistake("claims:wrong-scale"), expect=1)["failed"] == 1


@pytest.mark.parametrize("name", ["fusion-swaps-operands", "drops-shared-value"])
def test_graphs_of_a_plugins_own_ops_find_a_wrong_fusion(name):
    flags = [FAULTY, *mistake(f"fusions:{name}"), "--filter"]
    failed = cases(check(*flags, "graph/f32/Relu-*", expect=1), "failed")
    assert failed and all("Relu-Sub" in case for case in failed)
    first = next(iter(failed))
    assert cases(check(*flags, first, expect=1), "failed") == {first: failed[first]}


def test_a_filter_may_be_in_any_case_and_a_device_may_be_a_number():
    report = check("sim", *SIM, "--device", 1, "--filter", "relu/F32/odd")
    assert (report["device"], list(cases(report, "passed"))) == ("sim:1", ["Relu/f32/odd"])


def test_a_terminal_gets_a_progress_line_and_a_log_does_not():
    arguments = ["check", FAULTY, "--filter", "Relu/f32/s*"]
    assert cli.backplane(*arguments).stderr == ""
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run(
            [cli.BINARY, *arguments], stdout=subprocess.DEVNULL, stderr=stderr, check=True
        )
        assert b"1/2, 0 failed: Relu/f32/scalar" in shown.read(4096)


@pytest.mark.parametrize("command", ["bench", "compile"])
def test_a_slow_compiler_shows_progress_on_a_terminal(command, tmp_path):
    model = cli.ROOT / "samples/digits/digits.onnx"
    flags = ["--device", "sim", "--set", "sim.devices=1", "--set", "sim.compile_ms=1500"]
    flags += ["--set", "dim.batch=1", "--cache", tmp_path]
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run(
            [cli.BINARY, command, model, *flags],
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            check=True,
        )
        assert b"1 s: " in shown.read(4096)


def test_ops_takes_a_plugins_file():
    assert [row["op"] for row in cli.backplane_json("ops", FAULTY)["ops"]] == [
        "Conv",
        "MatMul",
        "Relu",
    ]


def test_a_hang_fails_one_case_and_the_run_goes_on():
    report = check(FAULTY, *mistake("hangs"), "--filter", "Relu", "--timeout", 2, expect=1)
    assert "hung" in cases(report, "failed")["Relu/f32/scalar"]
    assert "Relu/f32/nonfinite" in cases(report, "passed")


@pytest.mark.parametrize("stage", ["load", "listing", "open", "close"])
def test_a_hang_before_any_case_names_its_stage(stage):
    flags = [*mistake(f"memory:hangs-on-{stage}"), "--timeout", 2]
    error = cli.backplane("check", FAULTY, *flags, expect=1).stderr
    assert f"hung for 2 s while {stage[:4]}" in error
    assert "repeat: " in error


@pytest.mark.parametrize(
    ("name", "case", "stage"),
    [
        ("hangs-on-planning", "MatMul/f32/shapes", "preparing"),
        ("hangs-on-exit", "device/close", "exiting"),
    ],
)
def test_a_hang_in_a_case_names_its_stage(name, case, stage):
    report = check(FAULTY, *mistake(name), "--filter", case, "--timeout", 2, expect=1)
    assert cases(report, "failed") == {case: f"hung for 2 s while {stage}"}


def test_a_plugin_that_keeps_hanging_is_given_up_on():
    flags = [*mistake("hangs-on-preparing"), "--filter", "MatMul", "--timeout", 2]
    report = check(FAULTY, *flags, expect=1)
    assert report["failed"] == 2
    assert set(cases(report, "skipped").values()) == {"not run, since 2 cases hung"}


def test_a_crash_while_closing_fails():
    report = check(FAULTY, *mistake("crash-on-close"), "--filter", "[Rd]e*", expect=1)
    assert list(cases(report, "failed")) == ["device/close"]


def test_what_a_plugin_prints_stays_out_of_the_results():
    result = cli.backplane("check", FAULTY, *mistake("prints"), "--filter", "Relu", "--json")
    assert json.loads(result.stdout)["failed"] == 0
    assert "chatter" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([FAULTY, *mistake("declares-nothing")], "declares no op"),
        ([FAULTY, *mistake("refuses-everything")], "could be checked"),
        ([FAULTY, *mistake("crash-on-load")], "crashed"),
        ([FAULTY, "--filter", "Rleu"], "no case matches"),
        ([FAULTY, "--device", "cpu"], "not a device of"),
        (["refrence"], "refrence"),
        (["sim"], "sim.devices"),
        (["./absent.so"], "absent.so"),
    ],
)
def test_checking_nothing_is_not_a_pass(arguments, words):
    assert words in cli.backplane("check", *arguments, expect=1).stderr


def test_a_failure_prints_the_command_that_repeats_it():
    flags = [*mistake("ignores-dilations"), "--filter", "Conv/f32/d*"]
    output = cli.backplane("check", FAULTY, *flags, expect=1).stdout
    first = output.split("\n\n")[0]
    assert "dilations=[2,3]" in first

    command = shlex.split(first.split("repeat: ")[1])
    again = cli.backplane(*command[1:], expect=1).stdout
    assert again.startswith(first)
    assert "0 passed, 1 failed, 0 skipped" in again


def test_junit_has_the_same_results(tmp_path):
    path = tmp_path / "results.xml"
    report = check(FAULTY, *mistake("drops-nan"), "--filter", "R*", "--junit", path, expect=1)
    suite = ElementTree.parse(path).find("testsuite")
    assert int(suite.get("tests")) == len(report["cases"]) == len(suite)
    assert len(suite.findall("*/skipped")) == report["skipped"] > 0
    assert [case.get("name") for case in suite.findall("*[failure]")] == ["Relu/f32/nonfinite"]


@pytest.fixture
def compare(tmp_path):
    graph = """(float[1,2,9,9] x) => (y) {
        plain = Conv(x, w)
        dilated = Conv<dilations=[2,2]>(plain, w)
        rows = Flatten(dilated)
        product = MatMul(rows, m)
        active = Relu(product)
        y = Neg(active)
    }"""
    model = model_text.save(
        tmp_path, graph, w=model_text.noise(2, 2, 3, 3), m=model_text.noise(18, 16)
    )
    flags = ["--plugin", FAULTY, "--device", "faulty"]
    return lambda *more, expect=0: (
        cli.backplane("compare", model, *flags, *more, expect=expect).stdout
    )


def test_compare_passes_a_right_plugin(compare):
    assert "All 5 values agree" in compare()


def test_compare_names_the_first_node_that_departs_and_the_error(compare):
    output = compare(*mistake("ignores-dilations"), expect=1)
    assert "'dilated' (Conv on faulty:0)" in output
    assert float(output.split("relative error of ")[1].split()[0]) > 0.1


def test_compare_finds_a_mistake_that_only_the_fused_kernel_makes(compare):
    output = compare(*mistake("fusion-forgets-relu"), expect=1)
    assert "'active'" in output
    assert "fused kernel (MatMul, Relu)" in output


def test_compare_takes_a_tolerance(compare):
    assert "'product'" in compare(*mistake("computes-in-tf32"), "--tolerance", "1e-5", expect=1)
    assert "agree" in compare(*mistake("computes-in-tf32"), "--tolerance", "1e-2")
