"""The one file that a check leaves. It is rewritten at each result, in case of a kill."""

import json
import time
from pathlib import Path
from typing import Any

VERSION = 1
STATES = ("ok", "FAILED", "slow", "skipped")


class Report:
    def __init__(self, path: Path, on_gpu: bool) -> None:
        """Without `on_gpu`, the run is a rehearsal, and its speeds mean nothing."""
        self.path, self.on_gpu, self.start = path, on_gpu, time.monotonic()
        self.machine: dict[str, Any] = {}
        self.results: list[dict[str, Any]] = []
        #: Milliseconds, by case and then by engine.
        self.timings: dict[str, dict[str, float]] = {}

    def add(self, state: str, name: str, detail: str, **figures: Any) -> None:
        self.results.append({"state": state, "name": name, "detail": detail, **figures})
        self.save(complete=False)
        print(f"{state:8}{name:28}", detail.replace("\n", "\n    "), flush=True)

    def add_speed(self, name: str, detail: str, meets_goal: bool, **figures: Any) -> None:
        if self.on_gpu:
            self.add("ok" if meets_goal else "slow", name, detail, **figures)
        else:
            self.add("skipped", name, f"a rehearsal, and no GPU's speed: {detail}")

    def take(self, record: dict[str, Any]) -> None:
        """What a worker has written."""
        kind = record.pop("kind")
        if kind == "result":
            self.add(**record)
        elif kind == "speed":
            self.add_speed(**record)
        elif kind == "machine":
            self.machine |= record
        else:
            self.timings.setdefault(record["case"], {})[record["engine"]] = record["ms"]

    def count(self, state: str) -> int:
        return sum(result["state"] == state for result in self.results)

    def save(self, complete: bool) -> None:
        contents = {
            "version": VERSION,
            "complete": complete,
            "rehearsal": not self.on_gpu,
            "seconds": round(time.monotonic() - self.start, 1),
            "machine": self.machine,
            "results": self.results,
            "milliseconds": self.timings,
        }
        self.path.write_text(json.dumps(contents, indent=1) + "\n")

    def finish(self) -> None:
        self.save(complete=True)
        counts = ", ".join(f"{self.count(state)} {state.lower()}" for state in STATES)
        print(f"{counts}, in {time.monotonic() - self.start:.0f} s. The report is {self.path}.")
