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
    #: Reading a buffer far larger than the caches, on all the threads at once.
    read_gbps: float


def _probe(source: str, copies: int, *arguments: str) -> float:
    """The sum of what copies of a C program print, run side by side."""
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/probe"
        compiler = [os.environ.get("CC", "cc"), "-O3", "-march=native", "-pthread"]
        subprocess.run([*compiler, Path(__file__).with_name(source), "-o", program], check=True)
        command = [program, *arguments]
        running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(copies)]
        return sum(float(copy.communicate()[0]) for copy in running)


def describe(threads: int) -> Machine:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    processor = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        # A virtual machine may give many processors one name.
        processor += f" (family {facts['cpu family']}, model {facts['model']})"
    has_bf16 = "avx512_bf16" in facts.get("flags", "").split()
    peak_gflops, read_gbps = _probe("peak.c", threads), _probe("bandwidth.c", 1, str(threads))
    return Machine(processor, threads, has_bf16, peak_gflops, read_gbps)
