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
    return ["--set", f"faulty.mistake={name}"]


def test_cpu_passes():
    report = check("cpu")
    assert report["failed"] == 0
    assert {"MatMul/f32/large", "Attention/f32/carried"} <= cases(report, "passed").keys()


def test_sim_passes_and_every_case_is_one_that_reference_can_run():
    report = check("sim", *SIM)
    names = [case["name"] for case in report["cases"]]
    assert len(set(names)) == len(names) == report["passed"] + report["skipped"]
    assert {"memory/copy-with-peer", "Add/i64/long", "Conv/f32/queued"} <= cases(
        report, "passed"
    ).keys()
    assert set(cases(report, "skipped").values()) <= {"declared, but has no cases"}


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
    ],
)
def test_a_mistake_is_found(name, case, words):
    report = check(FAULTY, *mistake(name), "--filter", case, expect=1)
    assert words in cases(report, "failed")[case]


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
