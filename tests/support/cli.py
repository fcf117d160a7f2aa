"""Drives the built `backplane` command. BACKPLANE_CLI names another binary."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("BACKPLANE_CLI", ROOT / "build/release/bin/backplane"))

Argument = str | int | Path
Arrays = Mapping[str, np.ndarray]
Model = str | Path | onnx.ModelProto


class CommandError(AssertionError):
    """The command gave another exit status than the one expected."""

    def __init__(self, result: subprocess.CompletedProcess[str]) -> None:
        command = " ".join(result.args)
        super().__init__(f"{command}\nexited {result.returncode}\n{result.stderr}{result.stdout}")
        self.returncode = result.returncode
        self.stderr = result.stderr


def backplane(
    *args: Argument,
    expect: int | None = 0,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = 600,
) -> subprocess.CompletedProcess[str]:
    """Runs the command, with `env` added. Raises unless it exits with `expect` (None: any)."""
    if not BINARY.exists():
        raise FileNotFoundError(f"{BINARY} is missing: run ./dev build")
    result = subprocess.run(
        [str(BINARY), *map(str, args)],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=timeout,
    )
    if expect is not None and result.returncode != expect:
        raise CommandError(result)
    return result


def backplane_json(*args: Argument, env: Mapping[str, str] | None = None) -> Any:
    """Runs the command with --json, and parses what it prints."""
    return json.loads(backplane(*args, "--json", env=env).stdout)


def model_file(model: Model, folder: Path) -> Path:
    """The model's path, after saving it in `folder` if it is in memory."""
    if isinstance(model, str | Path):
        return Path(model)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def input_flags(inputs: Arrays, folder: Path) -> list[str]:
    """Saves the arrays in `folder`, and returns the --input flags that name them."""
    flags = []
    for index, (name, value) in enumerate(inputs.items()):
        array = np.asarray(value)
        if array.dtype.type.__module__ == "numpy":
            path = folder / f"input_{index}.npy"
            np.save(path, array)
        else:
            path = folder / f"input_{index}.pb"
            path.write_bytes(numpy_helper.from_array(array).SerializeToString())
        flags += ["--input", f"{name}={path}"]
    return flags


def read_outputs(folder: Path) -> list[np.ndarray]:
    """What `backplane run --output-dir` wrote, in the model's order."""
    paths = sorted(folder.glob("output_*"), key=lambda path: int(path.stem.split("_")[1]))
    return [
        np.load(path) if path.suffix == ".npy" else numpy_helper.to_array(onnx.load_tensor(path))
        for path in paths
    ]


def run_with_report(
    model: Model, inputs: Arrays, *flags: Argument, env: Mapping[str, str] | None = None
) -> tuple[list[np.ndarray], Any]:
    """Runs a model. Returns its outputs, and the report of where each node ran."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report = folder / "report.json"
        arguments = [model_file(model, folder), *input_flags(inputs, folder), *flags]
        backplane("run", *arguments, "--output-dir", folder, "--report", report, env=env)
        return read_outputs(folder), json.loads(report.read_text())


def run(
    model: Model, inputs: Arrays, *flags: Argument, env: Mapping[str, str] | None = None
) -> list[np.ndarray]:
    """Runs a model, and returns its outputs."""
    return run_with_report(model, inputs, *flags, env=env)[0]


def plan(model: Model, *flags: Argument, env: Mapping[str, str] | None = None) -> Any:
    """The JSON of `backplane plan`."""
    with tempfile.TemporaryDirectory() as name:
        return backplane_json("plan", model_file(model, Path(name)), *flags, env=env)
