"""Markdown tables, and the figures in them."""

from __future__ import annotations

import statistics
from collections.abc import Iterable

MISSING = "-"


def table(title: str, header: list[str], lines: Iterable[list[str]]) -> str:
    """Empty if there are no lines."""
    body = [f"| {' | '.join(cells)} |" for cells in lines]
    head = [
        f"### {title}\n",
        f"| {' | '.join(header)} |",
        "|---" + "|--:" * (len(header) - 1) + "|",
    ]
    return "\n".join([*head, *body, ""]) if body else ""


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def spread(ratios: list[float]) -> str:
    """The median of the rounds' ratios, and their quartiles."""
    if len(ratios) < 2:
        return f"**{ratios[0]:.2f}x**" if ratios else MISSING
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"**{middle:.2f}x** ({low:.2f} to {high:.2f})"
