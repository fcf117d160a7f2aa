"""Backplane with `precision=int8` or `padding=skip`, against Backplane without."""

from __future__ import annotations

from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from models import zoo

from bench.measure import Effort, Result, check, read_through, time_in_turn
from bench.rows import Row
from bench.sessions import Inputs, Settings
from bench.tables import MISSING, figure, spread, table
from bench.worker import Contender, Worker

#: Stands for all of these rows.
LESS_WORK = "less-work"
#: More than a context keeps schedules for, so that every run has a new packed length.
BATCHES = 70
PLAIN = "exact"


@dataclass(frozen=True)
class Saving:
    title: str
    options: dict[str, str]
    batch: int = 1
    #: The share of the positions that are padding, on average.
    padding: float = 0


_INT8, _SKIP = {"precision": "int8"}, {"padding": "skip"}
SAVINGS = {
    "less-int8": Saving("MiniLM 1x128, `precision=int8`", _INT8),
    "less-quarter": Saving("MiniLM 8x128, a quarter padding, `padding=skip`", _SKIP, 8, 0.25),
    "less-half": Saving("MiniLM 8x128, half padding, `padding=skip`", _SKIP, 8, 0.5),
    "less-both": Saving("MiniLM 8x128, half padding, both", _INT8 | _SKIP, 8, 0.5),
}


def _padded(row: Row, padding: float, extra: int) -> Inputs:
    """The first row is full, and the others have lengths on either side of their mean."""
    total = round(row.batch * row.length * (1 - padding)) + extra - row.length
    weights = np.linspace(0.8, 1.2, row.batch - 1).cumsum()
    lengths = [row.length, *np.diff(np.rint(weights * total / weights[-1]), prepend=0)]
    mask = np.arange(row.length) < np.array(lengths)[:, None]
    return zoo.inputs(row.model, row.batch, row.length) | {"attention_mask": mask.astype(np.int64)}


class PaddedContender(Contender):
    def __init__(self, row: Row, settings: Settings, padding: float) -> None:
        super().__init__("backplane", row, settings)
        if padding:
            extras = np.random.default_rng(0).permutation(BATCHES) - BATCHES // 2
            self._passes = [[_padded(row, padding, int(extra))] for extra in extras]

    def outputs(self) -> Any:
        """Those of the real positions."""
        inputs = self._passes[0][0]
        return self._session.run(inputs)[inputs["attention_mask"] != 0].ravel()


def measure_saving(
    name: str, threads: int, options: dict[str, str], effort: Effort
) -> list[Result]:
    saving = SAVINGS[name]
    row = Row(name, saving.title, "minilm", saving.batch)
    read_through(row.model)
    plain, lighter = Result(name, "backplane", PLAIN), Result(name, "backplane", LESS_WORK)
    with ExitStack() as stack:
        live = []
        for result, own in [(plain, {}), (lighter, saving.options)]:
            settings = Settings(threads, "f32", options | own)
            worker = Worker(PaddedContender, row, settings, saving.padding)
            live.append((result, stack.enter_context(closing(worker))))
        expected, outputs = (worker.ask("outputs") for _, worker in live)
        plain.version = live[0][1].ask("facts")["version"]
        check(lighter, "precision" not in saving.options, outputs, expected)
        if not lighter.failure:
            time_in_turn(live, effort)
    return [plain, lighter]


def savings_table(results: list[Result]) -> str:
    timed = {(result.row, result.precision): result for result in results if result.rounds_ms}
    lines = []
    for name, saving in SAVINGS.items():
        if (name, PLAIN) in timed:
            plain, lighter = timed[name, PLAIN], timed[name, LESS_WORK]
            gains = [a / b for a, b in zip(plain.rounds_ms, lighter.rounds_ms, strict=True)]
            times = [figure(plain.median_ms), figure(lighter.median_ms)]
            allowed = f"{1 / (1 - saving.padding):.2f}x" if saving.padding else MISSING
            lines.append([saving.title, *times, spread(gains), allowed, f"{lighter.cosine:.4f}"])
    header = ["", "Without, ms", "With, ms", "Gain", "The padding allows", "Cosine"]
    return table("Less arithmetic, when asked", header, lines)
