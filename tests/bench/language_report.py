"""The language models' results as Markdown tables."""

from __future__ import annotations

import statistics
from collections.abc import Callable

from bench.language import LanguageResult
from bench.rows import LANGUAGE_ROWS, REPLY_TOKENS
from bench.tables import MISSING, figure, spread, table

TITLES = {
    "backplane": "Backplane",
    "genai": "ONNX Runtime GenAI",
    "llama.cpp": "llama.cpp",
    "llama.cpp-flash": "llama.cpp with flash attention",
}
OURS = "backplane"
#: The results of one row, by runtime.
Timed = dict[str, LanguageResult]


def _cells(timed: Timed, text: Callable[[LanguageResult], str]) -> list[str]:
    return [text(timed[runtime]) if runtime in timed else MISSING for runtime in TITLES]


def _speedups(timed: Timed, phase: str) -> list[float]:
    """For each round, the fastest peer's time over ours. Empty unless both were timed."""
    peers = [getattr(result, phase) for runtime, result in timed.items() if runtime != OURS]
    if OURS not in timed or not peers:
        return []
    pairs = zip(getattr(timed[OURS], phase), min(peers, key=statistics.median), strict=True)
    return [theirs / ours for ours, theirs in pairs]


def _speed(rows: dict[str, Timed], phase: str, tokens: Callable[[str], int]) -> list[list[str]]:
    def rate(result: LanguageResult) -> str:
        return figure(tokens(result.row) * 1e3 / statistics.median(getattr(result, phase)))

    ratios = {name: _speedups(timed, phase) for name, timed in rows.items()}
    lines = [
        [LANGUAGE_ROWS[name].title, *_cells(timed, rate), spread(ratios[name])]
        for name, timed in rows.items()
    ]
    if len(rows) > 1 and all(ratios.values()):
        mean = statistics.geometric_mean(statistics.median(each) for each in ratios.values())
        lines.append(["Geometric mean", *[""] * len(TITLES), f"**{mean:.2f}x**"])
    return lines


def language_tables(results: list[LanguageResult], read_gbps: float) -> list[str]:
    rows: dict[str, Timed] = {}
    for result in results:
        if result.rounds_ms:
            rows.setdefault(result.row, {})[result.runtime] = result

    def share(result: LanguageResult) -> str:
        return f"{result.token_bytes / statistics.median(result.token_ms) / 1e6 / read_gbps:.0%}"

    prompts = _speed(rows, "rounds_ms", lambda name: LANGUAGE_ROWS[name].prompt)
    decoding = _speed(rows, "token_ms", lambda _: 1)
    shares = [", ".join(_cells(timed, share)) for timed in rows.values()]
    cosines = [", ".join(_cells(timed, lambda r: f"{r.cosine:.4f}")) for timed in rows.values()]
    starts = [
        [
            LANGUAGE_ROWS[name].title,
            *_cells(timed, lambda result: figure(result.first_result_ms)),
            *_cells(timed, lambda result: figure(result.peak_memory_mb)),
        ]
        for name, timed in rows.items()
    ]
    header = ["", *TITLES.values(), "Against the fastest peer"]
    return [
        table(
            "Language models in 4 bits: the prompt, in tokens a second",
            [*header, "Cosines"],
            ([*line, note] for line, note in zip(prompts, [*cosines, ""], strict=False)),
        ),
        table(
            f"Decoding {REPLY_TOKENS} tokens after it, in tokens a second",
            [*header, f"Shares of {read_gbps:.1f} GB/s"],
            ([*line, note] for line, note in zip(decoding, [*shares, ""], strict=False)),
        ),
        table(
            "Time to first token, and peak memory",
            [""] + [f"{name}, {unit}" for unit in ("ms", "MB") for name in TITLES.values()],
            starts,
        ),
    ]
