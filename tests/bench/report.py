"""Results as Markdown tables and as a chart."""

from __future__ import annotations

import statistics
from pathlib import Path

from bench import callers, language_report, torch_compile
from bench.language import LanguageResult
from bench.less_work import SAVINGS, savings_table
from bench.machine import Machine
from bench.measure import ORACLE, Entry, Result
from bench.rows import COMMON, EAGER, EAGER_CALLS, LANGUAGE_ROWS, ROWS, VARIANTS, Row
from bench.tables import MISSING, figure, spread, table
from bench.trees import trees_table

TITLES = {"backplane": "Backplane", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
NAMES = TITLES | language_report.TITLES | torch_compile.PEERS | {"pytorch": "PyTorch"}
NAMES |= {name: f"Backplane, {name}" for name in VARIANTS}
OURS: Entry = ("backplane", "f32")
PYTORCH: Entry = ("pytorch", "f32")
OURS_BF16: Entry = ("backplane", "bf16")
OPENVINO: Entry = ("openvino", "f32")
OPENVINO_BF16: Entry = ("openvino", "bf16")


class Report:
    def __init__(self, machine: Machine, results: list[Result]) -> None:
        self._machine = machine
        self._results = results
        self._timed = {(r.row, (r.runtime, r.precision)): r for r in results if r.rounds_ms}
        self._language = [result for result in results if isinstance(result, LanguageResult)]
        names = dict.fromkeys(result.row for result in results)
        self._rows = [ROWS[name] for name in names if name in ROWS and name != EAGER]
        self._rows = [row for row in self._rows if row.kind != "trees"]

    def speedups(self, row: Row, ours: Entry, theirs: Entry) -> list[float]:
        """For each round, their time over ours. Empty unless both were timed."""
        pair = [self._timed.get((row.name, entry)) for entry in (ours, theirs)]
        if pair[0] is None or pair[1] is None:
            return []
        return [b / a for a, b in zip(pair[0].rounds_ms, pair[1].rounds_ms, strict=True)]

    def _ratio(self, row: Row, ours: Entry, theirs: Entry) -> str:
        return spread(self.speedups(row, ours, theirs))

    def _mean(self, rows: list[Row], ours: Entry, theirs: Entry) -> str:
        ratios = [self.speedups(row, ours, theirs) for row in rows]
        medians = [statistics.median(each) for each in ratios if each]
        if not medians:
            return MISSING
        partial = "" if len(medians) == len(rows) else f" ({len(medians)} rows)"
        return f"**{statistics.geometric_mean(medians):.2f}x**{partial}"

    def _cell(self, row: Row, entry: Entry, measure: str = "median_ms") -> str:
        result = self._timed.get((row.name, entry))
        return figure(getattr(result, measure)) if result else MISSING

    def _note(self, row: Row, ours: Entry, openvino: Entry) -> str:
        """The share of the peak where the arithmetic is f32, and otherwise each one's cosine."""
        result = self._timed[row.name, ours]
        if (row.stored, result.precision) != ("f32", "f32"):
            results = [self._timed.get((row.name, entry)) for entry in (ours, ORACLE, openvino)]
            return ", ".join(f"{each.cosine:.4f}" if each else MISSING for each in results)
        gflops = 2 * result.multiply_adds / result.median_ms / 1e6
        return f"{gflops / self._machine.peak_gflops:.0%}" if gflops else MISSING

    def _speed(self, group: str, ours: Entry, openvino: Entry, title: str = "") -> str:
        rows = [row for row in self._rows if row.group == group and (row.name, ours) in self._timed]
        peers = [ORACLE, openvino]
        lines = [
            [row.title]
            + [self._cell(row, entry) for entry in (ours, *peers)]
            + [self._ratio(row, ours, peer) for peer in peers]
            + [self._note(row, ours, openvino)]
            for row in rows
        ]
        if len(rows) > 1:
            means = [self._mean(rows, ours, peer) for peer in peers]
            lines.append(["Geometric mean", "", "", "", *means, ""])
        header = ["", *(f"{name}, ms" for name in TITLES.values())]
        header += ["Against ONNX Runtime", "Against OpenVINO"]
        in_f32 = ours == OURS and all(row.stored == "f32" for row in rows)
        header.append("Share of peak" if in_f32 else "Cosines")
        return table(title or group, header, lines)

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
            if (row.name, OURS) in self._timed and row.group == COMMON
        ]
        return table("Time to first result, and peak memory", header, lines)

    def _variant(self, name: str) -> str:
        entries = [OURS, (name, "f32")]
        header = ["", "Plain, ms", "This way, ms", "Against plain"]
        header += ["First result plain, ms", "First result this way, ms"]
        lines = [
            [row.title, *(self._cell(row, entry) for entry in entries)]
            + [self._ratio(row, entries[1], OURS)]
            + [self._cell(row, entry, "first_result_ms") for entry in entries]
            for row in self._rows
            if (row.name, entries[1]) in self._timed
        ]
        return table(VARIANTS[name].title, header, lines)

    def _eager(self) -> str:
        row = ROWS[EAGER]
        header = ["", "Backplane, ms", "PyTorch, ms", "Against PyTorch"]
        cells = [self._cell(row, OURS), self._cell(row, PYTORCH), self._ratio(row, OURS, PYTORCH)]
        lines = [[row.title, *cells]] if (EAGER, OURS) in self._timed else []
        return table(f"{EAGER_CALLS} single ops from Python", header, lines)

    def markdown(self) -> str:
        machine = self._machine
        versions = {NAMES[r.runtime]: r.version for r in self._results if r.version}
        titles = {name: row.title for name, row in (ROWS | LANGUAGE_ROWS).items()} | callers.TITLES
        titles |= torch_compile.ROWS | {name: saving.title for name, saving in SAVINGS.items()}
        failures = [
            f"- {NAMES[r.runtime]} ({r.precision}) was not timed on {titles[r.row]}: {r.failure}\n"
            for r in self._results
            if r.failure
        ]
        groups = dict.fromkeys(row.group for row in self._rows)
        parts = [
            f"{machine.processor}, {machine.threads} threads, {machine.peak_gflops:.0f} GFLOP/s "
            f"at peak in f32. {', '.join(' '.join(pair) for pair in versions.items())}.\n",
            *(self._speed(group, OURS, OPENVINO) for group in groups),
            self._speed(COMMON, OURS_BF16, OPENVINO_BF16, "bf16 (ONNX Runtime stays at f32)"),
            savings_table(self._results),
            self._start(),
            *map(self._variant, VARIANTS),
            self._eager(),
            trees_table(self._results),
            *language_report.language_tables(self._language, machine.read_gbps),
            *torch_compile.torch_tables(self._results),
            *callers.tables(self._results),
            "".join(failures),
        ]
        return "\n".join(part for part in parts if part)

    def _speeds(self, rows: list[Row], entry: Entry) -> dict[int, float]:
        """Relative to ONNX Runtime, by the number of each row on which both were timed."""
        ratios = [self.speedups(row, entry, ORACLE) for row in rows]
        return {index: statistics.median(each) for index, each in enumerate(ratios) if each}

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
        rows = [row for row in self._rows if row.group == COMMON] or self._rows
        series = {entry: speeds for entry in colours if (speeds := self._speeds(rows, entry))}
        height = 0.76 / max(1, len(series))
        size = (8, 1 + (0.1 + 0.13 * len(series)) * len(rows))
        chart = Figure(figsize=size, layout="constrained")
        axes = chart.subplots()
        for slot, (entry, speeds) in enumerate(series.items()):
            places = [index + height * (slot - (len(series) - 1) / 2) for index in speeds]
            label = TITLES[entry[0]] + ("" if entry[1] == "f32" else f", {entry[1]}")
            bars = axes.barh(
                places, list(speeds.values()), height, color=colours[entry], label=label
            )
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0}
            axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8, bbox=backing)
        axes.axvline(1, color="#24292f", linewidth=1, label=TITLES[ORACLE[0]])
        axes.set_yticks(range(len(rows)), [row.title for row in rows])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.margins(x=0.08)
        axes.tick_params(left=False)
        machine = f"{self._machine.processor}, {self._machine.threads} threads"
        axes.set_xlabel(f"Speed relative to ONNX Runtime; longer is faster ({machine})")
        axes.spines[["top", "right"]].set_visible(False)
        chart.legend(loc="outside upper center", ncols=len(series) + 1, frameon=False)
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench"}):
            chart.savefig(path, metadata={"Date": None, "Creator": None})
