"""What a call ran in Backplane, and what it left to PyTorch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from backplane import Plan


@dataclass(frozen=True)
class Fallback:
    """An op that ran in PyTorch."""

    op: str
    reason: str
    #: The file and line that called it, or "".
    source: str = ""

    def __str__(self) -> str:
        return f"{self.op}: {self.reason}" + (f" ({self.source})" if self.source else "")


@dataclass
class Report:
    """One call of a compiled function. Printing it gives a summary."""

    #: What the function returned.
    result: Any = None
    #: The plan of each part that Backplane ran, in order.
    plans: list[Plan] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Parts in Backplane: {len(self.plans)}. Ops in PyTorch: {len(self.fallbacks)}."]
        lines += [f"{count:5} x {each}" for each, count in Counter(self.fallbacks).items()]
        lines += [f"\nPart {n}\n{str(plan).rstrip()}" for n, plan in enumerate(self.plans, 1)]
        return "\n".join(lines)


#: The report that `explain` is filling, if any.
current: ContextVar[Report | None] = ContextVar("report", default=None)


def explain(compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Call what `torch.compile` returned, and report where its ops ran."""
    report = Report()
    token = current.set(report)
    try:
        report.result = compiled(*args, **kwargs)
    finally:
        current.reset(token)
    return report
