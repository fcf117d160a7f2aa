"""Checks one row's runtimes against each other, and then times them in turn."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from models import zoo

from bench.rows import Row
from bench.sessions import Settings
from bench.worker import Contender, Worker, WorkerError

T = TypeVar("T")
#: A runtime and a precision.
Entry = tuple[str, str]
#: Every other entry must agree with this one, or for int8, with its slower and exact mode.
ORACLE: Entry = ("onnxruntime", "f32")
#: The largest error, relative to the largest output, where both sides compute in f32.
EXACT_ERROR = 1e-4
#: Where roundings differ by design. The report gives the figure itself.
LOWEST_COSINE = 0.99


@dataclass(frozen=True)
class Effort:
    #: Twice as many are run where a pass fits in a turn.
    rounds: int
    turn_ms: float
    repeats_starts: bool


@dataclass
class Result:
    """One entry on one row. With a `failure`, it was not timed."""

    row: str
    runtime: str
    precision: str
    version: str = ""
    failure: str = ""
    error: float = 0
    cosine: float = 0
    first_result_ms: float = 0
    peak_memory_mb: float = 0
    #: In a pass, for Backplane's share of the peak.
    multiply_adds: float = 0
    #: The median of each round.
    rounds_ms: list[float] = field(default_factory=list)

    @property
    def median_ms(self) -> float:
        return statistics.median(self.rounds_ms)


def check(result: Result, exact: bool, outputs: Any, expected: Any) -> None:
    """Records how far the outputs are from those expected, and a failure if that is too far."""
    if outputs.shape != expected.shape:
        result.failure = f"it gave {outputs.size} values, not {expected.size}"
        return
    ours, theirs = outputs.astype(np.float64), expected.astype(np.float64)
    result.error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    result.cosine = float(np.sum(ours * theirs) / np.sqrt(np.sum(ours**2) * np.sum(theirs**2)))
    if not (result.error <= EXACT_ERROR if exact else result.cosine >= LOWEST_COSINE):
        result.failure = f"its outputs differ: error {result.error:.1e}, cosine {result.cosine:.4f}"


def read_through(model: str) -> None:
    """Brings the model into the page cache, so that no runtime pays for the disk."""
    for path in zoo.path(model).parent.iterdir():
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def _exact_outputs(row: Row, threads: int) -> Any:
    settings = Settings(threads, ORACLE[1], exact_integers=True)
    with closing(Worker(Contender, ORACLE[0], row, settings)) as worker:
        return worker.ask("outputs")


def in_turn(entries: list[T], rounds: int) -> Iterator[T]:
    """Each entry once in a round, and every other round backwards."""
    for number in range(rounds):
        yield from entries if number % 2 == 0 else reversed(entries)


def time_in_turn(live: list[tuple[Result, Worker]], effort: Effort) -> None:
    pass_ms = statistics.median(worker.ask("time", 1) for _, worker in live)
    passes = max(1, round(effort.turn_ms / pass_ms))
    for result, worker in in_turn(live, effort.rounds * (2 if pass_ms < effort.turn_ms else 1)):
        result.rounds_ms.append(worker.ask("time", passes))


def measure(
    row: Row, entries: list[Entry], threads: int, options: dict[str, str], effort: Effort
) -> list[Result]:
    def start(result: Result) -> closing[Worker]:
        settings = Settings(threads, result.precision, options)
        return closing(Worker(Contender, result.runtime, row, settings))

    read_through(row.model)
    results = [Result(row.name, *entry) for entry in dict.fromkeys([ORACLE, *entries])]
    live: list[tuple[Result, Worker]] = []
    with ExitStack() as stack:
        expected = _exact_outputs(row, threads) if row.stored == "int8" else None
        for result in results:
            worker = stack.enter_context(start(result))
            try:
                facts, outputs = worker.ask("facts"), worker.ask("outputs")
            except WorkerError as error:
                if expected is None:
                    raise
                result.failure = str(error)
                continue
            expected = outputs if expected is None else expected
            result.version, result.first_result_ms = facts["version"], facts["first_result_ms"]
            check(result, row.stored == result.precision == "f32", outputs, expected)
            if result.runtime != "backplane" and row.stored == "int8" and result.cosine > 0:
                # A peer is timed at its fastest, though that saturates. The report says how far.
                result.failure = ""
            if not result.failure and (result.runtime, result.precision) in entries:
                live.append((result, worker))
        if live:
            time_in_turn(live, effort)
        for result, worker in live:
            result.peak_memory_mb = worker.ask("facts")["peak_memory_mb"]
            ours = (result.runtime, result.precision) == ("backplane", "f32")
            if ours and row.stored == "f32" and row.kind != "trees":
                result.multiply_adds = worker.ask("multiply_adds")

    starts = [(result, [result.first_result_ms]) for result, _ in live if result.precision == "f32"]
    for _ in range(row.starts - 1 if effort.repeats_starts else 0):
        for result, times in starts:
            with start(result) as worker:
                times.append(worker.ask("facts")["first_result_ms"])
            result.first_result_ms = statistics.median(times)
    return [result for result in results if result.rounds_ms or result.failure]
