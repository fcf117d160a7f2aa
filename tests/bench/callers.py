"""Several threads on one model: their throughput, and a query's latency beside a batch."""

from __future__ import annotations

import statistics
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from models import zoo

from bench.measure import ORACLE, Effort, Result, check, in_turn
from bench.rows import ROWS
from bench.sessions import Inputs
from bench.tables import MISSING, figure, spread, table
from bench.worker import Worker

#: The names on the command line.
CALLERS, QUERY = "callers", "query"
RUNTIMES = {"backplane": "Backplane", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
MODELS = ["minilm-16", "minilm-128", "mobilenetv2"]
#: Whether there is a caller for each thread, and whether a run may use all the threads.
MODES = {
    "one thread alone": (False, False),
    "a caller on each thread": (True, False),
    "as many callers, sharing the threads": (True, True),
}
#: Whether there is a batch, and whether the query is put before it.
SCENES = {
    "alone": (False, False),
    "beside a batch": (True, False),
    "with priority over the batch": (True, True),
}
QUERY_SHAPE, BATCH_SHAPE = (1, 16), (32, 128)
#: Between one query's answer and the next query.
PAUSE_S = 0.01
TITLES = {f"{name}/{mode}": f"{ROWS[name].title}, {mode}" for name in MODELS for mode in MODES}
TITLES |= {f"{QUERY}/{scene}": f"a query {scene}" for scene in SCENES}

#: Runs a model, and returns its first output.
Caller = Callable[[Inputs], Any]


@dataclass(frozen=True)
class Setup:
    #: For all the callers together.
    threads: int
    callers: int
    #: Whether one run may use all the threads.
    shares: bool
    options: dict[str, str]
    #: The first caller goes before the others.
    prioritised: bool = False


@dataclass
class QueryResult(Result):
    latencies_ms: list[float] = field(default_factory=list)
    batch_ms: list[float] = field(default_factory=list)


def _backplane(model: Path, setup: Setup) -> list[Caller]:
    import backplane

    runtime = backplane.Runtime({"threads": str(setup.threads)} | setup.options)
    program = runtime.compile(model, "cpu", {} if setup.shares else {"threads": 1})

    def caller(priority: Any) -> Caller:
        return lambda inputs: program.run(inputs, priority=priority)[0].numpy()

    first = caller("high" if setup.prioritised else "normal")
    return [first] + [caller("normal")] * (setup.callers - 1)


def _onnxruntime(model: Path, setup: Setup) -> list[Caller]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads if setup.shares else 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return [lambda inputs: session.run(None, inputs)[0]] * setup.callers


def _openvino(model: Path, setup: Setup, shapes: dict[str, list[int]]) -> list[Caller]:
    # Its model converter is not needed, and sends telemetry when imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    parsed = core.read_model(model)
    if shapes:
        parsed.reshape(shapes)
    config = {
        "INFERENCE_NUM_THREADS": setup.threads,
        "NUM_STREAMS": 1 if setup.shares else setup.callers,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    if setup.callers > 1 and not setup.shares:
        config["PERFORMANCE_HINT"] = "THROUGHPUT"
    compiled = core.compile_model(parsed, "CPU", config)

    def caller(request: Any) -> Caller:
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    return [caller(compiled.create_infer_request()) for _ in range(setup.callers)]


def _open(runtime: str, model: str, setup: Setup, fixed: Inputs) -> list[Caller]:
    if runtime == "openvino":
        return _openvino(zoo.path(model), setup, {k: list(v.shape) for k, v in fixed.items()})
    return (_backplane if runtime == "backplane" else _onnxruntime)(zoo.path(model), setup)


class Crowd:
    """What runs in a worker's process: callers that all run the same inputs."""

    def __init__(self, runtime: str, name: str, setup: Setup) -> None:
        row = ROWS[name]
        self._inputs = zoo.inputs(row.model, row.batch, row.length)
        self._callers = _open(runtime, row.model, setup, self._inputs)
        # OpenVINO's binding can deadlock if two threads make its first call.
        self._callers[0](self._inputs)
        self._threads = ThreadPoolExecutor(setup.callers)

    def outputs(self) -> Any:
        """Of all the callers at once."""
        each = self._threads.map(lambda call: np.array(call(self._inputs)), self._callers)
        return np.stack(list(each))

    def time(self, turn_ms: float) -> float:
        """The milliseconds for each run of all the callers together."""

        def rate(call: Caller) -> float:
            call(self._inputs)
            start, runs = time.perf_counter(), 0
            while (elapsed := (time.perf_counter() - start) * 1e3) < turn_ms:
                call(self._inputs)
                runs += 1
            return runs / elapsed

        return 1 / sum(self._threads.map(rate, self._callers))


class Service:
    """What runs in a worker's process: one caller asks, and another may index meanwhile."""

    def __init__(self, runtime: str, setup: Setup) -> None:
        self._query = zoo.inputs("minilm", *QUERY_SHAPE)
        self._batch = zoo.inputs("minilm", *BATCH_SHAPE)
        self._ask, *self._indexers = _open(runtime, "minilm", setup, {})
        for index in self._indexers:
            index(self._batch)

    def outputs(self) -> Any:
        return np.array(self._ask(self._query))[None]

    def time(self, turn_ms: float) -> tuple[list[float], list[float]]:
        """The milliseconds of each query, and of each batch."""
        done = threading.Event()
        queries: list[float] = []
        batches: list[float] = []

        def timed(call: Caller, inputs: Inputs, times: list[float]) -> None:
            start = time.perf_counter()
            call(inputs)
            times.append((time.perf_counter() - start) * 1e3)

        def index() -> None:
            end = time.perf_counter() + turn_ms / 1e3
            try:
                while time.perf_counter() < end:
                    if self._indexers:
                        timed(self._indexers[0], self._batch, batches)
                    else:
                        time.sleep(turn_ms / 1e3)
            finally:
                done.set()

        self._ask(self._query)
        with ThreadPoolExecutor(1) as thread:
            indexing = thread.submit(index)
            while not done.wait(PAUSE_S):
                timed(self._ask, self._query, queries)
            indexing.result()
        return queries, batches


def _checked(live: list[tuple[Any, Worker]]) -> list[tuple[Any, Worker]]:
    """Those whose every caller agrees with ONNX Runtime."""
    outputs = [worker.ask("outputs") for _, worker in live]
    expected = next(x[0] for x, (r, _) in zip(outputs, live, strict=True) if r.runtime == ORACLE[0])
    for (result, _), each in zip(live, outputs, strict=True):
        check(result, True, each, np.broadcast_to(expected, (len(each), *expected.shape)))
    return [(result, worker) for result, worker in live if not result.failure]


def _runtimes(peers: list[str]) -> list[str]:
    return [name for name in RUNTIMES if name in ("backplane", ORACLE[0], *peers)]


def measure_callers(
    peers: list[str], threads: int, options: dict[str, str], effort: Effort
) -> list[Result]:
    results: list[Result] = []
    for name in MODELS:
        for mode, (many, shares) in MODES.items():
            count = threads if many else 1
            setup = Setup(count, count, shares, options)
            with ExitStack() as stack:
                live = [
                    (
                        Result(f"{name}/{mode}", runtime, "f32"),
                        stack.enter_context(closing(Worker(Crowd, runtime, name, setup))),
                    )
                    for runtime in _runtimes(peers)
                ]
                for result, worker in in_turn(_checked(live), effort.rounds):
                    result.rounds_ms.append(worker.ask("time", effort.turn_ms))
            results += [result for result, _ in live]
    return results


def measure_query(
    peers: list[str], threads: int, options: dict[str, str], effort: Effort
) -> list[Result]:
    """The peers have no priorities on a CPU."""
    with ExitStack() as stack:
        live = []
        for scene, (batch, prioritised) in SCENES.items():
            setup = Setup(threads, 2 if batch else 1, True, options, prioritised)
            for runtime in ["backplane"] if prioritised else _runtimes(peers):
                worker = stack.enter_context(closing(Worker(Service, runtime, setup)))
                live.append((QueryResult(f"{QUERY}/{scene}", runtime, "f32"), worker))
        for result, worker in in_turn(_checked(live), effort.rounds):
            queries, batches = worker.ask("time", 4 * effort.turn_ms)
            result.latencies_ms += queries
            result.batch_ms += batches
            result.rounds_ms.append(statistics.median(queries))
    return [result for result, _ in live]


def _throughput_table(results: list[Result]) -> str:
    timed = {(result.row, result.runtime): result for result in results if result.rounds_ms}
    lines = []
    for row, title in TITLES.items():
        if row.startswith(QUERY) or (row, "backplane") not in timed:
            continue
        ours, *peers = (timed.get((row, runtime)) for runtime in RUNTIMES)
        assert ours is not None
        rates = [figure(1e3 / each.median_ms) if each else MISSING for each in (ours, *peers)]
        ratios = [
            spread(list(np.divide(peer.rounds_ms, ours.rounds_ms)) if peer else [])
            for peer in peers
        ]
        lines.append([title, *rates, *ratios])
    header = ["", *RUNTIMES.values(), "Against ONNX Runtime", "Against OpenVINO"]
    return table("Runs a second, by the callers of one program", header, lines)


def _query_table(results: list[Result]) -> str:
    lines = [
        [
            f"{RUNTIMES[result.runtime]}, {result.row.partition('/')[2]}",
            *(figure(float(np.percentile(result.latencies_ms, share))) for share in (50, 99)),
            str(len(result.latencies_ms)),
            figure(statistics.median(result.batch_ms)) if result.batch_ms else MISSING,
        ]
        for result in results
        if isinstance(result, QueryResult) and result.latencies_ms
    ]
    query, batch = ("x".join(map(str, shape)) for shape in (QUERY_SHAPE, BATCH_SHAPE))
    title = (
        f"A MiniLM query of {query}, {PAUSE_S * 1e3:.0f} ms after the last, and batches of {batch}"
    )
    return table(title, ["", "Median, ms", "99th percentile, ms", "Queries", "A batch, ms"], lines)


def tables(results: list[Result]) -> list[str]:
    return [_throughput_table(results), _query_table(results)]
