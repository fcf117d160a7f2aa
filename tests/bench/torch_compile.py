"""The back end of torch.compile, beside eager mode and Inductor, on models with seeded weights."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from typing import Any

from bench.measure import Effort, Result, check, time_in_turn
from bench.tables import MISSING, figure, spread, table
from bench.worker import Worker, WorkerError

#: Stands for all of the rows.
TORCH = "torch"
ROWS = {
    "torch-minilm": "MiniLM 1x128",
    "torch-bert": "BERT-base 1x128",
    "torch-resnet50": "ResNet-50",
}
#: "frozen" is Inductor with the weights as constants, which then must not change.
PEERS = {"torch-eager": "Eager", "inductor": "Inductor", "inductor-frozen": "Frozen Inductor"}
_ORACLE = "torch-eager"


def _model(row: str) -> tuple[Any, dict[str, Any]]:
    import torch
    import transformers
    from models.export import calibrated

    torch.manual_seed(0)
    if row == "torch-resnet50":
        config = transformers.ResNetConfig(num_labels=1000)
        model = calibrated(transformers.ResNetForImageClassification(config), 224)
        return model, {"pixel_values": torch.randn(1, 3, 224, 224)}
    small = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    model = transformers.BertModel(
        transformers.BertConfig(**small if row == "torch-minilm" else {})
    )
    ids = torch.randint(1000, 30000, (1, 128))
    return model.eval(), {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


class Caller:
    """What runs in a worker's process."""

    def __init__(
        self, runtime: str, row: str, threads: int, options: dict[str, str], cache: str
    ) -> None:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        os.environ["TORCHINDUCTOR_FREEZING"] = str(int(runtime == "inductor-frozen"))
        import torch

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self._version = str(torch.__version__)
        self._call, self._inputs = _model(row)
        start = time.perf_counter()
        if runtime == "backplane":
            import backplane

            self._version, options = backplane.__version__, {"device": "cpu"} | options
            self._call = torch.compile(self._call, backend="backplane", options=options)
        elif runtime != _ORACLE:
            self._call = torch.compile(self._call)
        self._call(**self._inputs)
        self._first_ms = (time.perf_counter() - start) * 1e3

    def outputs(self) -> tuple[str, float, Any]:
        return self._version, self._first_ms, self._call(**self._inputs)[0].numpy()

    def time(self, passes: int) -> float:
        """The median of so many calls, in milliseconds, after one to refill the caches."""
        times = []
        for _ in range(passes + 1):
            start = time.perf_counter()
            self._call(**self._inputs)
            times.append((time.perf_counter() - start) * 1e3)
        return statistics.median(times[1:])


def measure_torch(
    row: str, peers: list[str], threads: int, options: dict[str, str], effort: Effort
) -> list[Result]:
    """Each runtime starts with an empty compile cache."""
    results = [Result(row, name, "f32") for name in dict.fromkeys([_ORACLE, "backplane", *peers])]
    with ExitStack() as stack:
        live, expected = [], None
        for result in results:
            cache = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            worker = Worker(Caller, result.runtime, row, threads, options, cache)
            stack.enter_context(closing(worker))
            try:
                result.version, result.first_result_ms, outputs = worker.ask("outputs")
            except WorkerError as error:
                if expected is None:
                    raise
                result.failure = str(error)
                continue
            expected = outputs if expected is None else expected
            check(result, True, outputs, expected)
            if not result.failure:
                live.append((result, worker))
        if live:
            time_in_turn(live, effort)
    return results


def torch_tables(results: list[Result]) -> list[str]:
    timed = {(r.row, r.runtime): r for r in results if r.row in ROWS and r.rounds_ms}
    peers = {name: title for name, title in PEERS.items() if any(name in key for key in timed)}
    titles = {"backplane": "Backplane"} | peers
    speeds, starts = [], []
    for row, title in ROWS.items():
        if ours := timed.get((row, "backplane")):
            each = [timed.get((row, name)) for name in titles]
            ratios = [
                [b / a for a, b in zip(ours.rounds_ms, r.rounds_ms, strict=True)] if r else []
                for r in each[1:]
            ]
            times = [figure(r.median_ms) if r else MISSING for r in each]
            speeds.append([title, *times, *map(spread, ratios)])
            starts.append(
                [title, *(figure(r.first_result_ms / 1e3) if r else MISSING for r in each)]
            )
    header = ["", *(f"{title}, ms" for title in titles.values())]
    return [
        table("torch.compile", header + [f"Against {title}" for title in peers.values()], speeds),
        table("torch.compile, first call", ["", *(f"{t}, s" for t in titles.values())], starts),
    ]
