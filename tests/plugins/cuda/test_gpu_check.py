"""gpu_check.py, rehearsed on the host build."""

import json
import os
import subprocess
import sys

import pytest
from support import cli

from plugins.cuda import host_build

pytestmark = host_build.needed

SOURCE = cli.ROOT / "plugins/cuda"


def rehearse(folder, *flags, **env):
    """The exit status, and the report."""
    command = [sys.executable, SOURCE / "gpu_check.py", "--tiny", "--seconds", "0"]
    command += [
        "--plugin",
        host_build.PLUGIN,
        "--prefix",
        host_build.BUILD,
        "--filter",
        "Relu/f32/odd",
    ]
    status = subprocess.run([*command, *flags], cwd=folder, env=os.environ | env).returncode
    report = json.loads((folder / "gpu_check.json").read_text())
    assert report["version"] == 1 and report["complete"] and report["rehearsal"]
    return status, report


def names(report, state):
    return [result["name"] for result in report["results"] if result["state"] == state]


def test_the_steps_that_need_no_pytorch_pass(tmp_path):
    tools = {"compute-sanitizer": 'while [ "$2" != check ]; do shift; done; exec "$@"'}
    for name, text in (tools | {"nvidia-smi": "echo a driver"}).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    flags = ["--models", "bert-int8", "resnet50-qdq"]
    status, report = rehearse(tmp_path, *flags, PATH=f"{tmp_path}:{os.environ['PATH']}")
    sanitizers = ["memcheck", "racecheck", "synccheck"]
    assert status == 0 and names(report, "ok") == ["device", "ops", *flags[1:], *sanitizers]
    assert report["machine"]["nvidia-smi"] == "a driver"


def test_a_failure_is_reported_and_the_check_goes_on(tmp_path):
    flags = ["--steps", "models", "--models", "resnet50-qdq", "llama-int4"]
    status, report = rehearse(tmp_path, *flags, HOST_CUDA_WITHOUT="libcudnn")
    assert status == 1 and names(report, "FAILED") == ["compare resnet50-qdq"]
    assert "cannot load libcudnn" in report["results"][1]["detail"]
    assert names(report, "ok") == ["device", "llama-int4 f32", "llama-int4 f16"]


def test_with_no_gpu_the_report_says_why(tmp_path):
    status, report = rehearse(tmp_path, HOST_CUDA_WITHOUT="libcuda")
    assert status == 1 and "no NVIDIA driver" in report["results"][0]["detail"]


def test_a_crash_a_hang_and_the_end_of_the_budget_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SOURCE)
    from gpu_checks.processes import Job, Runner
    from gpu_checks.report import Report

    report = Report(tmp_path / "report.json", on_gpu=True)
    runner = Runner(report, tmp_path, budget=600)
    runner.run([Job("crash", ["sh", "-c", "echo last words; kill -KILL $$"])], limit=600)
    runner.run([Job("hang", ["sleep", 600]), Job("absent", [tmp_path / "absent"])], limit=0.1)
    runner = Runner(report, tmp_path, budget=0.3)
    runner.run([Job("cut short", ["sleep", 600]), Job("not begun", ["true"])], limit=600)
    saved = json.loads(report.path.read_text())
    assert names(saved, "FAILED") == ["crash", "hang", "absent"] and not saved["complete"]
    assert names(saved, "skipped") == ["cut short", "not begun"]
    assert saved["results"][0]["detail"] == "crashed: Killed\nlast words"
    assert saved["results"][1]["detail"].startswith("hung")


@pytest.mark.models
def test_the_steps_that_need_pytorch_pass(tmp_path):
    flags = ["--steps", "models", "sharing", "speed", "decoding", "--budget", "3000"]
    status, report = rehearse(tmp_path, *flags)
    assert status == 0 and len(names(report, "ok")) == 18
    assert "llama-int4 f16 decoding" in names(report, "skipped")
    assert [set(times) for times in report["milliseconds"].values()] == [
        {"backplane", "eager"}
    ] * 12
