"""The cost of one small op called from Python, beside PyTorch's."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from bench.measure import Effort, Result, check, time_in_turn
from bench.rows import EAGER, EAGER_CALLS
from bench.worker import Worker

OPERANDS = np.random.default_rng(0).standard_normal((2, 16), np.float32)


class Adder:
    """What runs in a worker's process."""

    def __init__(self, runtime: str, threads: int) -> None:
        self._add: Callable[[], Any]
        if runtime == "backplane":
            import backplane

            core = backplane.Runtime({"threads": threads})
            x, y = (backplane.from_dlpack(operand) for operand in OPERANDS)
            self._add, self._version = lambda: core.op("Add", x, y), backplane.__version__
        else:
            import torch

            torch.set_num_threads(threads)
            a, b = (torch.from_numpy(operand) for operand in OPERANDS)
            self._add, self._version = lambda: a + b, str(torch.__version__)

    def outputs(self) -> tuple[str, Any]:
        return self._version, np.from_dlpack(self._add()).copy()

    def time(self, passes: int) -> float:
        add, times = self._add, []
        for _ in range(passes):
            start = time.perf_counter()
            for _ in range(EAGER_CALLS):
                add()
            times.append((time.perf_counter() - start) * 1e3)
        return statistics.median(times)


def measure_eager(threads: int, effort: Effort) -> list[Result]:
    results = [Result(EAGER, runtime, "f32") for runtime in ("backplane", "pytorch")]
    with ExitStack() as stack:
        live = []
        for result in results:
            worker = stack.enter_context(closing(Worker(Adder, result.runtime, threads)))
            result.version, outputs = worker.ask("outputs")
            check(result, True, outputs, OPERANDS[0] + OPERANDS[1])
            if not result.failure:
                live.append((result, worker))
        if live:
            time_in_turn(live, effort)
    return results
