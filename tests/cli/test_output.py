"""What the commands leave in files and show on a terminal."""

import json
import resource
import shutil
import stat
import subprocess

import pytest
from support import cli, model_text
from support.build import BUILD

SIM = ["--set", "sim.devices=1", "--set", "sim.fault=wrong:Relu"]
ONE_CASE = ["--filter", "Relu/f32/queued"]


@pytest.fixture
def run(tmp_path):
    model = model_text.save(tmp_path, "(float[N] x) => (y) { y = Neg(x) }")
    return ["run", model, *cli.input_flags({"x": model_text.noise(100)}, tmp_path)]


@pytest.mark.parametrize(
    "words",
    [
        *(f"run m.onnx --{flag}" for flag in ("output-dir", "report", "trace", "device")),
        *(f"check cpu --{flag}" for flag in ("junit", "filter", "plugin", "timeout")),
        "plan m.onnx --target",
        "bench m.onnx --threads",
    ],
)
def test_an_empty_value_is_wrong_usage(words):
    *command, flag = words.split()
    for spelling in ([flag, ""], [flag + "=", "--set", "log=off"]):
        assert flag in cli.backplane(*command, *spelling, expect=2).stderr


@pytest.mark.parametrize("flag", ["--output-dir", "--report", "--trace", "--junit"])
def test_a_failed_write_leaves_the_earlier_file_whole(flag, run, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    earlier = folder / "output_0.npy"
    earlier.write_text("earlier")
    command = ["check", "cpu", *ONE_CASE] if flag == "--junit" else run
    result = subprocess.run(
        [cli.BINARY, *command, flag, folder if flag == "--output-dir" else earlier],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "output_0.npy" in result.stderr) == (1, True)
    assert [(path, path.read_text()) for path in folder.iterdir()] == [(earlier, "earlier")]


def test_a_replaced_file_keeps_its_mode_and_the_links_to_it(run, tmp_path):
    private, link = tmp_path / "private.json", tmp_path / "link.json"
    private.touch(0o600)
    link.symlink_to(private.name)
    cli.backplane(*run, "--trace", link)
    assert link.is_symlink()
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert json.loads(private.read_text())["traceEvents"]


def test_a_report_can_go_to_standard_output(run, tmp_path):
    assert '"nodes"' in cli.backplane(*run, "--report", "/dev/stdout").stdout
    with (tmp_path / "log").open("a") as log:
        subprocess.run([cli.BINARY, *run, "--report", "/dev/stdout"], stdout=log, check=True)
    assert all(word in (tmp_path / "log").read_text() for word in ('"nodes"', "OUTPUT"))


def test_no_path_brings_control_characters_to_the_terminal(run, tmp_path):
    folder = tmp_path / "é\x1b[31m\x9b\r'\u202e"
    folder.mkdir()
    plugin = shutil.copy(BUILD / "lib/backplane/sim.so", folder)
    (folder / "broken.so").write_text("not a library")
    env = {"BACKPLANE_PLUGIN_PATH": str(folder)}
    for command in (
        ["check", plugin, *SIM, *ONE_CASE],
        ["devices", "--set", "log=debug"],
        ["devices", "--json"],
        ["ops", folder / "broken.so"],
        ["plan", folder / "absent.onnx"],
        [*run, "--output-dir", folder],
        [*run, "--set", f"sim.ops={folder}", "--set", "log=debug"],
    ):
        result = cli.backplane(*command, env=env, expect=None)
        assert (result.stdout + result.stderr).replace("\n", "").isprintable(), command
    assert plugin in [entry["path"] for entry in cli.backplane_json("devices", env=env)["plugins"]]

    failure = cli.backplane("check", plugin, *SIM, *ONE_CASE, expect=1).stdout
    repeat = failure.split("repeat: ")[1].splitlines()[0]
    assert subprocess.run(["bash", "-c", repeat], capture_output=True, text=True).stdout == failure
