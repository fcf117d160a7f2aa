"""Runs commands within a budget of time, and reports those that fail, crash or hang."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .report import Report

#: Names the folder in which a worker leaves its `results`, and `ready` when it awaits its turn.
MAILBOX = "GPU_CHECK_MAILBOX"
LAST_LINES = 40


class Job:
    def __init__(self, name: str, command: Sequence[object], vital: bool = True) -> None:
        """A job that is not `vital` runs only a peer, whose failure is no fault of ours."""
        self.name, self.command, self.vital = name, [str(word) for word in command], vital
        self.succeeded = False
        #: It succeeded, or printed JSON that says why not. Any other end has been reported.
        self.has_output = False

    def start(self, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        with open(self.folder / "out", "wb") as out, open(self.folder / "err", "wb") as err:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                env=os.environ | {MAILBOX: str(self.folder)},
                start_new_session=True,
            )

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def is_idle(self) -> bool:
        return self.has_ended() or (self.folder / "ready").exists()

    def give_turn(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()

    def stop(self) -> None:
        """With its children. One that is stuck in the driver may never end."""
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait(2)
        self.give_turn()

    def read(self, name: str) -> str:
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    def printed_json(self) -> bool:
        try:
            return isinstance(json.loads(self.read("out")), dict)
        except ValueError:
            return False

    def last_words(self) -> str:
        lines = (self.read("out") + self.read("err")).strip().splitlines()
        return "".join(f"\n{line[:300]}" for line in lines[-LAST_LINES:])


class Runner:
    def __init__(self, report: Report, folder: Path, budget: float) -> None:
        self.report, self.folder = report, folder
        self.deadline = time.monotonic() + budget
        self.running: list[Job] = []

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, jobs: Sequence[Job], limit: float, width: int = 1, turn: float = 0) -> None:
        """Runs `width` jobs at a time, which have `limit` seconds to end or to await their turn.

        Those that await it then have `turn` seconds each, with the machine to themselves.
        """
        for first in range(0, len(jobs), width):
            for job in jobs[first : first + width]:
                self.start(job)
            wave = list(self.running)
            self.wait(lambda: all(job.is_idle() for job in self.running), limit)
            for job in wave:
                if job.has_ended() or not job.is_idle():
                    self.collect(job, limit)
            for job in list(self.running):
                job.give_turn()
                self.wait(job.has_ended, turn)
                self.collect(job, turn)

    def start(self, job: Job) -> None:
        if self.left() <= 0:
            return self.report.add("skipped", job.name, "out of time; raise --budget")
        try:
            job.start(self.folder)
        except OSError as error:
            return self.report.add("FAILED", job.name, f"cannot start: {error}")
        self.running.append(job)

    def wait(self, done: Callable[[], bool], limit: float) -> None:
        end = min(self.deadline, time.monotonic() + limit)
        while not done() and time.monotonic() < end:
            time.sleep(0.05)

    def collect(self, job: Job, limit: float) -> None:
        status = job.process.poll()
        job.stop()
        self.running.remove(job)
        # The last line of a process that was stopped may be half written.
        for line in job.read("results").split("\n")[:-1]:
            self.report.take(json.loads(line))
        job.succeeded = status == 0
        job.has_output = job.succeeded or (status == 1 and job.printed_json())
        if job.has_output:
            return
        if status is None and self.left() <= 0:
            return self.report.add("skipped", job.name, "stopped out of time; raise --budget")
        if status is None:
            why = f"hung or too slow, and stopped after {limit:.0f} s"
        elif status < 0:
            why = f"crashed: {signal.strsignal(-status)}"
        else:
            why = f"exit status {status}"
        self.report.add("FAILED" if job.vital else "skipped", job.name, why + job.last_words())

    def stop_all(self) -> None:
        for job in self.running:
            job.stop()
