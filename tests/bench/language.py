"""Checks a language model's runtimes against each other, and then times them in turn."""

from __future__ import annotations

import statistics
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from models import zoo

from bench.decoders import DECODERS, Backplane, DecoderSettings, architecture
from bench.measure import Effort, Result, check, in_turn, read_through
from bench.rows import REPLY_TOKENS, LanguageRow
from bench.worker import Worker, WorkerError, peak_memory_mb

#: Every other runtime must agree with this one.
ORACLE = "genai"
#: A prompt can take seconds, so it is repeated only as often as fits in this many turns a round.
PROMPT_TURNS = 8


@dataclass
class LanguageResult(Result):
    """`rounds_ms` are the prompt's. The first is the run that gave the first result."""

    #: For each round, the mean time of a decoded token.
    token_ms: list[float] = field(default_factory=list)
    #: The weights and the cache that a decoded token reads.
    token_bytes: float = 0


def model_for(row: LanguageRow, runtime: str) -> str:
    return f"{row.model}-{DECODERS[runtime].form}"


class Speaker:
    """What runs in a worker's process."""

    def __init__(self, runtime: str, row: LanguageRow, settings: DecoderSettings) -> None:
        # The reply is drawn beforehand too, so that every runtime does the same work.
        tokens = np.random.default_rng(0).integers(100, zoo.VOCABULARY, row.prompt + REPLY_TOKENS)
        self._prompt, self._reply = tokens[: row.prompt], tokens[row.prompt :, None]
        model = zoo.path(model_for(row, runtime))
        self._decoder = DECODERS[runtime]()
        start = time.perf_counter()
        self._decoder.load(model, settings)
        loaded = time.perf_counter()
        self._first_logits = self._decoder.append(self._prompt).copy()
        end = time.perf_counter()
        self._first_result_ms, self._first_prompt_ms = (end - start) * 1e3, (end - loaded) * 1e3

    def facts(self) -> dict[str, Any]:
        return {
            "version": self._decoder.version,
            "first_result_ms": self._first_result_ms,
            "first_prompt_ms": self._first_prompt_ms,
            "peak_memory_mb": peak_memory_mb(),
        }

    def outputs(self) -> Any:
        """The logits after the prompt and after the reply."""
        self._decoder.rewind(len(self._prompt))
        for token in self._reply:
            logits = self._decoder.append(token)
        return np.concatenate([self._first_logits, logits])

    def time_prompt(self) -> float:
        self._decoder.rewind(0)
        start = time.perf_counter()
        self._decoder.append(self._prompt)
        return (time.perf_counter() - start) * 1e3

    def time_token(self) -> float:
        self._decoder.rewind(len(self._prompt))
        start = time.perf_counter()
        for token in self._reply:
            self._decoder.append(token)
        return (time.perf_counter() - start) * 1e3 / REPLY_TOKENS

    def profile(self, method: str) -> tuple[float, str]:
        """The untraced time and the report of one of the runs that a timing method makes."""
        assert isinstance(self._decoder, Backplane)
        untraced_ms = getattr(self, method)()
        self._decoder.profiles = []
        getattr(self, method)()
        (whole, *more), self._decoder.profiles = self._decoder.profiles, None
        for each in more:
            whole.add(each)
        return untraced_ms, whole.report(untraced_ms=untraced_ms)


def _weight_bytes(model: str) -> int:
    """Those of the products, as the file stores them."""
    file = zoo.path(model)
    if file.suffix == ".gguf":
        return file.stat().st_size
    import onnx

    graph = onnx.load(file, load_external_data=False).graph
    names = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    return sum(
        int(np.prod(tensor.dims)) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in graph.initializer
        if tensor.name in names
    )


def token_bytes(row: LanguageRow, runtime: str) -> float:
    sizes = architecture(zoo.path(model_for(row, ORACLE)))
    elements = 2 * sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * sizes["head_size"]
    cache = elements * DECODERS[runtime].cache_element * (row.prompt + (REPLY_TOKENS + 1) / 2)
    return _weight_bytes(model_for(row, runtime)) + cache


def _time(live: list[tuple[LanguageResult, Worker]], effort: Effort) -> None:
    for result, worker in in_turn(live, effort.rounds):
        result.token_ms.append(worker.ask("time_token"))
    for result, worker in live:
        result.rounds_ms.append(worker.ask("facts")["first_prompt_ms"])
    pass_ms = statistics.mean(result.rounds_ms[0] for result, _ in live)
    fitting = int(PROMPT_TURNS * effort.rounds * effort.turn_ms / pass_ms)
    # An even number of repeats, so that the median is not swayed by the first run.
    repeats = min(effort.rounds // 2 + 1, fitting + 1) // 2 * 2
    for result, worker in in_turn(live, repeats):
        result.rounds_ms.append(worker.ask("time_prompt"))


def measure_language(
    row: LanguageRow, runtimes: list[str], settings: DecoderSettings, effort: Effort
) -> list[LanguageResult]:
    results = [
        LanguageResult(row.name, name, "int4") for name in dict.fromkeys([ORACLE, *runtimes])
    ]
    live: list[tuple[LanguageResult, Worker]] = []
    expected = None
    with ExitStack() as stack:
        for result in results:
            read_through(model_for(row, result.runtime))
            worker = stack.enter_context(closing(Worker(Speaker, result.runtime, row, settings)))
            try:
                facts, outputs = worker.ask("facts"), worker.ask("outputs")
            except WorkerError as error:
                if expected is None:
                    raise
                result.failure = str(error)
                continue
            expected = outputs if expected is None else expected
            result.version, result.first_result_ms = facts["version"], facts["first_result_ms"]
            check(result, False, outputs, expected)
            if not result.failure and result.runtime in runtimes:
                live.append((result, worker))
        if live:
            _time(live, effort)
        for result, worker in live:
            result.peak_memory_mb = worker.ask("facts")["peak_memory_mb"]
            result.token_bytes = token_bytes(row, result.runtime)
    return [result for result in results if result.rounds_ms or result.failure]


def profile_language(row: LanguageRow, settings: DecoderSettings) -> list[tuple[str, float, str]]:
    """For the prompt and for a decoded token: a title, the untraced time, and the report."""
    phases = [("the prompt", "time_prompt"), ("a decoded token", "time_token")]
    with closing(Worker(Speaker, "backplane", row, settings)) as worker:
        answers = [(title, worker.ask("profile", method)) for title, method in phases]
    return [(f"{row.title}, {title}", whole_ms, report) for title, (whole_ms, report) in answers]
