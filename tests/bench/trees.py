"""Ensembles of 500 trees, on a large batch and on one row at a time."""

from __future__ import annotations

from models import forests

from bench.measure import Result
from bench.rows import ROWS
from bench.tables import figure, spread, table


def trees_table(results: list[Result]) -> str:
    timed = {(result.row, result.runtime): result for result in results if result.rounds_ms}
    lines = []
    for row in ROWS.values():
        ours, theirs = timed.get((row.name, "backplane")), timed.get((row.name, "onnxruntime"))
        if row.kind != "trees" or ours is None or theirs is None:
            continue
        ratios = [b / a for a, b in zip(ours.rounds_ms, theirs.rounds_ms, strict=True)]
        times = [figure(each.median_ms) for each in (ours, theirs)]
        starts = [figure(each.first_result_ms) for each in (ours, theirs)]
        lines.append([row.title, *times, spread(ratios), ", ".join(starts)])
    header = ["", "Backplane, ms", "ONNX Runtime, ms", "Against ONNX Runtime", "First results, ms"]
    return table(f"{forests.TREES} trees", header, lines)
