"""The build tree that the `backplane` under test came from, and CMake projects built beside it."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from support.cli import BINARY, Argument, CommandError

BUILD = BINARY.parent.parent


def shell(*args: Argument, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Runs a program with `env` added, and returns its stdout. Raises if it fails."""
    result = subprocess.run(
        [str(arg) for arg in args],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        timeout=600,
    )
    if result.returncode != 0:
        raise CommandError(result)
    return result.stdout


def tool(variable: str) -> str:
    """A program that the build used, by its CMake variable, such as CMAKE_C_COMPILER."""
    found = re.search(rf"^{variable}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
    if found is None:
        raise KeyError(variable)
    return found[1]


def build_project(source: Path, folder: Path, *flags: Argument) -> None:
    """Configures and builds a CMake project in `folder`."""
    generator = [
        "-G",
        tool("CMAKE_GENERATOR"),
        f"-DCMAKE_MAKE_PROGRAM={tool('CMAKE_MAKE_PROGRAM')}",
    ]
    shell(tool("CMAKE_COMMAND"), "-S", source, "-B", folder, *generator, *flags)
    shell(tool("CMAKE_COMMAND"), "--build", folder)


def install(prefix: Path) -> None:
    """Installs the build into `prefix`."""
    shell(tool("CMAKE_COMMAND"), "--install", BUILD, "--prefix", prefix)
