"""One runtime on one row, in a process of its own that takes orders through a pipe."""

from __future__ import annotations

import multiprocessing
import os
import signal
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from models import forests, zoo

from bench.rows import DECODED_TOKENS, STREAM_LENGTHS, STREAM_STEP, TREE_ROWS, VARIANTS, Row
from bench.sessions import SESSIONS, Backplane, BackplanePackage, Inputs, Settings

_PAST = "past_key_values."


def peak_memory_mb() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def _passes(row: Row) -> list[list[Inputs]]:
    """The inputs of each run in a pass. Successive passes go round this list."""
    if row.kind == "trees":
        rows = forests.rows(max(row.batch, TREE_ROWS))
        return [[{"x": part} for part in np.split(rows, len(rows) // row.batch)]]
    first = zoo.inputs(row.model, row.batch, row.length)
    if row.kind == "fixed":
        return [[first]]
    if row.kind == "stream":
        random = np.random.default_rng(0)
        return [
            [
                zoo.inputs(row.model, row.batch, int(length))
                for length in random.permutation(STREAM_LENGTHS[start::STREAM_STEP])
            ]
            for start in range(STREAM_STEP)
        ]
    # The tokens are drawn beforehand, so that every runtime does the same work.
    tokens = np.random.default_rng(0).integers(1, zoo.VOCABULARY, (DECODED_TOKENS - 1, 1, 1))
    steps = [
        {
            "input_ids": token,
            "attention_mask": np.ones((1, position + 1), np.int64),
            "position_ids": np.full((1, 1), position, np.int64),
        }
        for position, token in enumerate(tokens, start=row.length)
    ]
    return [[first, *steps]]


class Contender:
    """What runs in the process."""

    def __init__(self, runtime: str, row: Row, settings: Settings) -> None:
        self._passes = _passes(row)
        self._done = 0
        first = self._passes[0][0]
        if row.kind == "fixed":
            settings = replace(settings, shapes={k: list(v.shape) for k, v in first.items()})
        carried = {name.replace(_PAST, "present."): name for name in first if _PAST in name}
        model = zoo.path(row.model)
        is_short = row.kind == "trees" and runtime == "backplane"
        if runtime in VARIANTS:
            settings = replace(settings, options=settings.options | VARIANTS[runtime].options)
        self._session = BackplanePackage() if is_short else SESSIONS.get(runtime, Backplane)()
        start = time.perf_counter()
        self._session.load(model, settings, carried)
        self._session.run(first)
        self._first_result_ms = (time.perf_counter() - start) * 1e3

    def facts(self) -> dict[str, Any]:
        return {
            "version": self._session.version,
            "first_result_ms": self._first_result_ms,
            "peak_memory_mb": peak_memory_mb(),
        }

    def outputs(self) -> Any:
        """The first output of every eighth run of a pass, counting from the last, as one vector."""
        runs, kept = self._passes[0], []
        for index, inputs in enumerate(runs):
            output = self._session.run(inputs)
            if (len(runs) - 1 - index) % 8 == 0:
                kept.append(output.astype(np.float32).ravel())
        return np.concatenate(kept)

    def time(self, passes: int) -> float:
        """The median of so many passes, in milliseconds, after one run to refill the caches."""
        self._session.run(self._passes[0][0])
        times = []
        for _ in range(passes):
            self._done += 1
            runs = self._passes[self._done % len(self._passes)]
            start = time.perf_counter()
            for inputs in runs:
                self._session.run(inputs)
            times.append((time.perf_counter() - start) * 1e3)
        return statistics.median(times)

    def multiply_adds(self) -> float:
        """Of a mean pass. Later runs are traced."""
        assert isinstance(self._session, Backplane)
        return statistics.mean(map(self._session.multiply_adds, self._passes))

    def profile(self, passes: int, untraced_ms: float) -> str:
        """The report of a mean run, given the time of a pass."""
        assert isinstance(self._session, Backplane)
        runs = self._passes[0]
        return self._session.profile(runs * passes, untraced_ms / len(runs))


def _serve(pipe: Any, kind: type, parameters: tuple[object, ...]) -> None:
    try:
        contender = kind(*parameters)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(contender, method)(*arguments))
    except Exception as error:
        pipe.send(WorkerError(" ".join(str(error).split())[:300]))


class WorkerError(Exception):
    """The runtime failed, or its process died."""


class Worker:
    """A process that holds one object. It is stopped between orders, as idle threads may spin."""

    def __init__(self, kind: type, *parameters: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, kind, parameters))
        self._process.start()
        theirs.close()

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of the object."""
        assert self._process.pid is not None
        try:
            os.kill(self._process.pid, signal.SIGCONT)
            self._pipe.send((method, arguments))
            answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            self._process.join()
            raise WorkerError(f"its process ended with status {self._process.exitcode}") from error
        if isinstance(answer, WorkerError):
            raise answer
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
