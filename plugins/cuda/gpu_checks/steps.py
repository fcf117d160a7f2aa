"""What the check does, most important first. The work itself is in worker.py."""

import argparse
import json
import os
import platform
import shutil
import sys
from pathlib import Path

from .processes import Job, Runner
from .report import Report

STEPS = ("ops", "models", "sharing", "speed", "decoding", "compile", "sanitizer")
#: Made by exported.py, each in these dtypes. The first three are also timed.
EXPORTED = {name: ["f32", "f16"] for name in ("minilm", "bert", "resnet50", "vit")}
EXPORTED |= {name: ["f32"] for name in ("segformer", "whisper", "assorted")}
TIMED = ("minilm", "bert", "resnet50")
#: Made by built.py.
BUILT = ("bert-int8", "resnet50-qdq", "llama-int4")
MODELS = (*EXPORTED, *BUILT)
#: Times the speed of PyTorch eager, in f16, by batch size.
GOALS = {1: 1.5, 32: 1.0}
GIB = 1 << 30


class Check:
    def __init__(self, options: argparse.Namespace, runner: Runner, report: Report) -> None:
        self.options, self.runner, self.report = options, runner, report
        self.command = options.prefix / "bin/backplane"
        self.width = 1
        self.exports: dict[str, bool] = {}
        # Limits stretch with a longer budget, which a slow machine needs.
        self.limit = max(100, options.budget / 4.5)

    def run(self) -> None:
        if not self.find_device():
            return
        for step in STEPS:
            if step in self.options.steps:
                getattr(self, step)()
        self.compare_speeds()

    def worker(self, task: str, *arguments: object, vital: bool = True) -> Job:
        options = self.options
        settings = {"prefix": str(options.prefix), "folder": str(self.runner.folder)}
        settings |= {"tiny": options.tiny, "seconds": options.seconds}
        name = " ".join([task, *(word for word in arguments if isinstance(word, str))])
        start = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        start += "from gpu_checks import worker; worker.main()"
        request = json.dumps([settings, task, arguments])
        return Job(name, [sys.executable, "-X", "faulthandler", "-c", start, request], vital)

    def output_of(self, name: str, *command: object, vital: bool = True) -> str:
        job = Job(name, command, vital)
        self.runner.run([job], self.limit)
        return job.read("out").strip() if job.has_output else ""

    def find_device(self) -> bool:
        machine = self.report.machine
        cores = len(os.sched_getaffinity(0))
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        machine |= {"system": platform.platform(), "python": platform.python_version()}
        machine |= {"cores": cores, "memory": memory}
        machine["backplane"] = self.output_of("version", self.command, "--version")
        if shutil.which("nvidia-smi"):
            query = "--query-gpu=name,driver_version,memory.used,utilization.gpu"
            machine["nvidia-smi"] = self.output_of(
                "nvidia-smi", "nvidia-smi", query, "--format=csv", vital=False
            )
        text = self.output_of("device", self.command, "devices", "--json")
        if not text:
            return False
        listing = json.loads(text)
        gpu = next((entry for entry in listing["devices"] if entry["name"] == "cuda:0"), None)
        if gpu is None:
            reasons = [entry["reason"] for entry in listing["plugins"] if entry["name"] == "cuda"]
            self.report.add("FAILED", "device", "; ".join(reasons) or "there is no cuda plugin")
            return False
        machine |= {"gpu": gpu["description"], "gpu_memory": gpu["memory_total"]}
        self.report.add("ok", "device", gpu["description"])
        room = min(cores // 2, memory // (5 * GIB), gpu["memory_total"] // (4 * GIB))
        self.width = self.options.jobs or max(1, room)
        return True

    def conformance(self) -> list[object]:
        selection = ["--filter", self.options.filter] if self.options.filter else []
        return [self.command, "check", "cuda", *selection]

    def ops(self) -> None:
        job = Job("ops", [*self.conformance(), "--json", "--timeout", round(self.limit / 2)])
        self.runner.run([job], 1.5 * self.limit)
        if not job.has_output:
            return
        suite = json.loads(job.read("out"))
        failures = [case for case in suite["cases"] if case["result"] == "failed"]
        detail = ", ".join(f"{suite[kind]} {kind}" for kind in ("passed", "failed", "skipped"))
        detail += "".join(f"\n{case['name']}" for case in failures[:20])
        self.report.add("ok" if job.succeeded else "FAILED", "ops", detail, failures=failures)

    def exported(self, names: tuple[str, ...]) -> list[str]:
        """Those that were asked for and that PyTorch could export. Each is exported once."""
        names = tuple(name for name in names if name in self.options.models)
        new = {name: self.worker("export", name) for name in names if name not in self.exports}
        self.runner.run(list(new.values()), self.limit, self.width)
        self.exports |= {name: job.succeeded for name, job in new.items()}
        return [name for name in names if self.exports[name]]

    def models(self) -> None:
        names = [name for name in BUILT if name in self.options.models]
        names += self.exported(tuple(EXPORTED))
        self.runner.run([self.worker("compare", name) for name in names], self.limit, self.width)

    def sharing(self) -> None:
        jobs = [self.worker("share", name) for name in self.exported(("resnet50",))]
        self.runner.run(jobs, self.limit)

    def speed(self) -> None:
        jobs = []
        for name in self.exported(TIMED):
            jobs += [self.worker("measure", name), self.worker("eager", name, vital=False)]
        self.runner.run(jobs, self.limit, self.width, turn=self.limit / 2)

    def decoding(self) -> None:
        if "llama-int4" in self.options.models:
            self.runner.run([self.worker("decode")], self.limit)

    def compile(self) -> None:
        """The slowest step. A wave begins no compilation once half of the time left is gone."""
        names = self.exported(TIMED)
        cases = [(name, dtype) for dtype in ("f16", "f32") for name in names]
        for first in range(0, len(cases), self.width):
            left = self.runner.left()
            wave = cases[first : first + self.width]
            jobs = [self.worker("compile", *case, left / 2, vital=False) for case in wave]
            self.runner.run(jobs, 0.8 * left, self.width, turn=self.limit / 2)

    def sanitizer(self) -> None:
        search = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
        sanitizer = shutil.which("compute-sanitizer", path=search)
        if sanitizer is None:
            return self.report.add("skipped", "sanitizer", "compute-sanitizer was not found")
        # The suite makes calls fail on purpose, and the libraries' kernels are not ours to check.
        flags = ["--target-processes", "all", "--error-exitcode", "1", "--report-api-errors", "no"]
        jobs = []
        for tool in ("memcheck", "racecheck", "synccheck"):
            ours = [] if tool == "memcheck" else ["--kernel-name", "kns=bp_"]
            jobs.append(Job(tool, [sanitizer, "--tool", tool, *flags, *ours, *self.conformance()]))
        self.runner.run(jobs, self.options.budget, self.width)
        for job in jobs:
            if job.succeeded:
                self.report.add("ok", job.name, job.read("out").strip().rsplit("\n", 1)[-1])

    def compare_speeds(self) -> None:
        for case, times in sorted(self.report.timings.items()):
            if "backplane" not in times:
                continue
            ours = times["backplane"]
            ratios = {engine: ms / ours for engine, ms in times.items() if engine != "backplane"}
            _, dtype, _, batch = case.split()
            goal = GOALS[int(batch)] if dtype == "f16" else 0
            detail = [f"{ours:.3f} ms", *(f"{ratio:.2f}x {peer}" for peer, ratio in ratios.items())]
            met = ratios.get("eager", goal) >= goal
            self.report.add_speed(case, ", ".join(detail), met, ratios=ratios)
