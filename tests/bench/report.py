"""Results as Markdown tables and as a chart."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from pathlib import Path

from bench.machine import Machine
from bench.measure import ORACLE, Entry, Result
from bench.rows import EAGER, EAGER_CALLS, ROWS, Row

TITLES = {"backplane": "Backplane", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
NAMES = TITLES | {"pytorch": "PyTorch"}
OURS: Entry = ("backplane", "f32")
PYTORCH: Entry = ("pytorch", "f32")
OURS_BF16: Entry = ("backplane", "bf16")
OPENVINO: Entry = ("openvino", "f32")
OPENVINO_BF16: Entry = ("openvino", "bf16")
MISSING = "-"


def _markdown(title: str, header: list[str], lines: Iterable[list[str]]) -> str:
    body = [f"| {' | '.join(cells)} |" for cells in lines]
    head = [
        f"### {title}\n",
        f"| {' | '.join(header)} |",
        "|---" + "|--:" * (len(header) - 1) + "|",
    ]
    return "\n".join([*head, *body, ""]) if body else ""


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


class Report:
    def __init__(self, machine: Machine, results: list[Result]) -> None:
        self._machine = machine
        self._results = results
        self._timed = {(r.row, (r.runtime, r.precision)): r for r in results if r.rounds_ms}
        self._rows = [ROWS[name] for name in dict.fromkeys(r.row for r in results) if name != EAGER]

    def speedups(self, row: Row, ours: Entry, theirs: Entry) -> list[float]:
        """For each round, their time over ours. Empty unless both were timed."""
        pair = [self._timed.get((row.name, entry)) for entry in (ours, theirs)]
        if pair[0] is None or pair[1] is None:
            return []
        return [b / a for a, b in zip(pair[0].rounds_ms, pair[1].rounds_ms, strict=True)]

    def _ratio(self, row: Row, ours: Entry, theirs: Entry) -> str:
        ratios = self.speedups(row, ours, theirs)
        if not ratios:
            return MISSING
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        return f"**{middle:.2f}x** ({low:.2f} to {high:.2f})"

    def _mean(self, rows: list[Row], ours: Entry, theirs: Entry) -> str:
        ratios = [self.speedups(row, ours, theirs) for row in rows]
        medians = [statistics.median(each) for each in ratios if each]
        if not medians:
            return MISSING
        partial = "" if len(medians) == len(rows) else f" ({len(medians)} rows)"
        return f"**{statistics.geometric_mean(medians):.2f}x**{partial}"

    def _cell(self, row: Row, entry: Entry, measure: str = "median_ms") -> str:
        result = self._timed.get((row.name, entry))
        return _figure(getattr(result, measure)) if result else MISSING

    def _note(self, row: Row, ours: Entry) -> str:
        """The share of the peak where the arithmetic is f32, and otherwise the cosine."""
        result = self._timed[row.name, ours]
        if (row.stored, result.precision) != ("f32", "f32"):
            return f"{result.cosine:.5f}"
        gflops = 2 * row.products / result.median_ms / 1e6
        return f"{gflops / self._machine.peak_gflops:.0%}" if row.products else MISSING

    def _speed(self, title: str, in_f32: bool, ours: Entry, openvino: Entry) -> str:
        rows = [
            row
            for row in self._rows
            if (row.stored == "f32") == in_f32 and (row.name, ours) in self._timed
        ]
        peers = [ORACLE, openvino]
        lines = [
            [row.title]
            + [self._cell(row, entry) for entry in (ours, *peers)]
            + [self._ratio(row, ours, peer) for peer in peers]
            + [self._note(row, ours)]
            for row in rows
        ]
        if in_f32 and len(rows) > 1:
            means = [self._mean(rows, ours, peer) for peer in peers]
            lines.append(["Geometric mean", "", "", "", *means, ""])
        header = ["", *(f"{name}, ms" for name in TITLES.values())]
        header += ["Against ONNX Runtime", "Against OpenVINO"]
        header.append("Share of peak" if in_f32 and ours == OURS else "Cosine")
        return _markdown(title, header, lines)

    def _start(self) -> str:
        header = [""] + [f"{name}, {unit}" for unit in ("ms", "MB") for name in TITLES.values()]
        lines = [
            [row.title]
            + [
                self._cell(row, (runtime, "f32"), measure)
                for measure in ("first_result_ms", "peak_memory_mb")
                for runtime in TITLES
            ]
            for row in self._rows
            if (row.name, OURS) in self._timed
        ]
        return _markdown("Time to first result, and peak memory", header, lines)

    def _eager(self) -> str:
        row = ROWS[EAGER]
        header = ["", "Backplane, ms", "PyTorch, ms", "Against PyTorch"]
        cells = [self._cell(row, OURS), self._cell(row, PYTORCH), self._ratio(row, OURS, PYTORCH)]
        lines = [[row.title, *cells]] if (EAGER, OURS) in self._timed else []
        return _markdown(f"{EAGER_CALLS} single ops from Python", header, lines)

    def markdown(self) -> str:
        machine = self._machine
        versions = {NAMES[r.runtime]: r.version for r in self._results if r.version}
        failures = [
            f"- {NAMES[r.runtime]} ({r.precision}) was not timed on {ROWS[r.row].title}: {r.failure}\n"
            for r in self._results
            if r.failure
        ]
        parts = [
            f"{machine.processor}, {machine.threads} threads, {machine.peak_gflops:.0f} GFLOP/s "
            f"at peak in f32. {', '.join(' '.join(pair) for pair in versions.items())}.\n",
            self._speed("f32", True, OURS, OPENVINO),
            self._speed("bf16 (ONNX Runtime stays at f32)", True, OURS_BF16, OPENVINO_BF16),
            self._speed("Quantised and f16 files", False, OURS, OPENVINO),
            self._start(),
            self._eager(),
            "".join(failures),
        ]
        return "\n".join(part for part in parts if part)

    def draw(self, path: Path) -> None:
        """Bars of speed relative to ONNX Runtime on the same file."""
        import matplotlib
        from matplotlib.figure import Figure

        colours = {
            OURS: "#1f6feb",
            OPENVINO: "#8c959f",
            OURS_BF16: "#9ecbff",
            OPENVINO_BF16: "#d0d7de",
        }
        rows = self._rows
        figure = Figure(figsize=(8, 1.2 + 0.55 * len(rows)), layout="constrained")
        axes = figure.subplots()
        for slot, (entry, colour) in enumerate(colours.items()):
            speeds = {
                index + 0.21 * (slot - 1.5): statistics.median(ratios)
                for index, row in enumerate(rows)
                if (ratios := self.speedups(row, entry, ORACLE))
            }
            if speeds:
                label = TITLES[entry[0]] + ("" if entry[1] == "f32" else f", {entry[1]}")
                bars = axes.barh(
                    list(speeds), list(speeds.values()), 0.2, color=colour, label=label
                )
                axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
        axes.axvline(1, color="#24292f", linewidth=1)
        axes.set_yticks(range(len(rows)), [row.title for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_xlabel(f"Speed, where ONNX Runtime is 1 ({self._machine.threads} threads)")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(colours), frameon=False)
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench"}):
            figure.savefig(path, metadata={"Date": None, "Creator": None})
