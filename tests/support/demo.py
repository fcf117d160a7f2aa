"""Runs a sample through the command that samples/README.md gives."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_demo(
    *arguments: str | Path, cwd: Path = ROOT, typed: str = ""
) -> subprocess.CompletedProcess[str]:
    command = [ROOT / "dev", "demo", *arguments]
    return subprocess.run(command, cwd=cwd, input=typed, capture_output=True, text=True)


def demo(*arguments: str | Path, cwd: Path = ROOT) -> str:
    """What it prints. It must succeed."""
    done = run_demo(*arguments, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout
