"""The machine that the benchmark runs on."""

from __future__ import annotations

import os
import platform
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    processor: str
    threads: int
    has_bf16: bool
    #: f32 multiply-adds in registers, on all the threads at once.
    peak_gflops: float


def _peak_gflops(threads: int) -> float:
    source = Path(__file__).with_name("peak.c")
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/peak"
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, "-O3", "-march=native", source, "-o", program], check=True)
        copies = [subprocess.Popen([program], stdout=subprocess.PIPE) for _ in range(threads)]
        return sum(float(copy.communicate()[0]) for copy in copies)


def describe(threads: int) -> Machine:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    processor = facts.get("model name", platform.machine())
    has_bf16 = "avx512_bf16" in facts.get("flags", "").split()
    return Machine(processor, threads, has_bf16, _peak_gflops(threads))
