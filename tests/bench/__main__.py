"""Times Backplane beside its peers, after checking that their outputs agree."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from models import zoo

from bench import callers, language, machine, torch_compile
from bench.decoders import DECODERS, DecoderSettings
from bench.eager import measure_eager
from bench.less_work import LESS_WORK, SAVINGS, measure_saving
from bench.measure import ORACLE, Effort, Entry, Result, measure
from bench.report import Report
from bench.rows import COMMON, EAGER, LANGUAGE_ROWS, ROWS, VARIANTS, LanguageRow, Row
from bench.sessions import Settings
from bench.worker import Contender, Worker, WorkerError

PEERS = ["onnxruntime", "openvino"]
LANGUAGE_PEERS = [name for name in DECODERS if name != "backplane"]
#: Stands for all the language rows.
LANGUAGE = "language"
PRECISIONS = ["f32", "bf16"]
FULL = Effort(rounds=11, turn_ms=150, repeats_starts=True)
QUICK = Effort(rounds=3, turn_ms=80, repeats_starts=False)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    suite = [name for name, row in ROWS.items() if row.by_default] + [LESS_WORK, LANGUAGE]
    known, peers = [*ROWS, LANGUAGE, *LANGUAGE_ROWS], PEERS + LANGUAGE_PEERS
    known += [torch_compile.TORCH, *torch_compile.ROWS, LESS_WORK, *SAVINGS]
    peers += [*VARIANTS, *torch_compile.PEERS]
    suite += [callers.CALLERS, callers.QUERY]
    known += [callers.CALLERS, callers.QUERY]
    others = ", ".join(name for name in known if name not in suite)
    add("rows", nargs="*", metavar="ROW", help=f"default: {', '.join(suite)}; also {others}")
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="default: both")
    add("--threads", type=int, default=min(2, len(os.sched_getaffinity(0))), help="default: 2")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="an option for Backplane")
    add("--fixed-cache", action="store_true", help="give Backplane's KV cache a fixed capacity")
    add("--quick", action="store_true", help="a few short rounds, and no chart")
    add("--profile", action="store_true", help="instead, show where Backplane spends its time")
    add("--output", type=Path, default=Path("build/bench"), help="default: build/bench")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in known]:
        parser.error(f"no row is named {unknown[0]}; there are {', '.join(known)}")
    if arguments.threads < 1 or not all("=" in option for option in arguments.set):
        parser.error("--threads takes a number from 1 up, and --set takes KEY=VALUE")
    names = dict.fromkeys(arguments.rows or suite)
    arguments.rows = [ROWS[name] for name in names if name in ROWS]
    arguments.language_rows = [
        row for row in LANGUAGE_ROWS.values() if row.name in names or LANGUAGE in names
    ]
    arguments.savings = [name for name in SAVINGS if name in names or LESS_WORK in names]
    arguments.torch_rows = [
        name for name in torch_compile.ROWS if name in names or torch_compile.TORCH in names
    ]
    arguments.callers, arguments.query = callers.CALLERS in names, callers.QUERY in names
    arguments.torch_peers = [name for name in torch_compile.PEERS if name in arguments.peers]
    arguments.language_peers = [name for name in LANGUAGE_PEERS if name in arguments.peers]
    arguments.variants = [name for name in VARIANTS if name in arguments.peers]
    arguments.peers = [name for name in PEERS if name in arguments.peers]
    arguments.set = dict(option.split("=", 1) for option in arguments.set)
    return arguments


def entries_for(row: Row, peers: list[str], precisions: list[str]) -> list[Entry]:
    """ONNX Runtime has no bf16 on a CPU, so its f32 stands beside both precisions."""
    if row.kind == "trees":
        return [(runtime, "f32") for runtime in ("backplane", ORACLE[0]) if "f32" in precisions]
    entries = [
        ORACLE if runtime == ORACLE[0] else (runtime, precision)
        for precision in precisions
        for runtime in ["backplane", *peers]
        if precision == "f32" or row.group == COMMON
    ]
    return list(dict.fromkeys(entries))


def decoder_settings(row: LanguageRow, arguments: argparse.Namespace) -> DecoderSettings:
    return DecoderSettings(arguments.threads, row.capacity, arguments.set, arguments.fixed_cache)


def print_profile(title: str, whole_ms: float, report: str) -> None:
    print(f"{title}: {whole_ms:.3f} ms untraced\n{report}")


def profile(row: Row, settings: Settings) -> None:
    with closing(Worker(Contender, "backplane", row, settings)) as worker:
        worker.ask("time", 1)
        passes = max(1, round(FULL.turn_ms / worker.ask("time", 1)))
        whole = worker.ask("time", passes)
        report = worker.ask("profile", passes, whole)
        print_profile(f"{row.title}, {settings.precision}", whole, report)


def compare(arguments: argparse.Namespace) -> list[Result]:
    host = machine.describe(arguments.threads)
    precisions = [name for name in arguments.precisions if name == "f32" or host.has_bf16]
    if precisions != arguments.precisions:
        print("this processor has no bf16 instructions: leaving bf16 out", file=sys.stderr)
    effort = QUICK if arguments.quick else FULL
    results: list[Result] = []
    for row in arguments.rows:
        entries = entries_for(row, arguments.peers, precisions)
        if "f32" in precisions:
            entries += [
                (name, "f32") for name in arguments.variants if row.name in VARIANTS[name].rows
            ]
        if entries:
            print(f"timing {row.title}", file=sys.stderr)
            if row.name == EAGER:
                results += measure_eager(arguments.threads, effort)
            else:
                results += measure(row, entries, arguments.threads, arguments.set, effort)
    for row in arguments.language_rows:
        print(f"timing {row.title}", file=sys.stderr)
        runtimes = ["backplane", *arguments.language_peers]
        results += language.measure_language(
            row, runtimes, decoder_settings(row, arguments), effort
        )
    for name in arguments.savings:
        print(f"timing {SAVINGS[name].title}", file=sys.stderr)
        results += measure_saving(name, arguments.threads, arguments.set, effort)
    for name in arguments.torch_rows:
        print(f"timing {torch_compile.ROWS[name]} under torch.compile", file=sys.stderr)
        results += torch_compile.measure_torch(
            name, arguments.torch_peers, arguments.threads, arguments.set, effort
        )
    shared = (arguments.peers, arguments.threads, arguments.set, effort)
    if arguments.callers:
        print("timing several callers", file=sys.stderr)
        results += callers.measure_callers(*shared)
    if arguments.query:
        print("timing a query beside a batch", file=sys.stderr)
        results += callers.measure_query(*shared)

    report = Report(host, results)
    print(report.markdown())
    arguments.output.mkdir(parents=True, exist_ok=True)
    record = {"machine": asdict(host), "results": [asdict(result) for result in results]}
    (arguments.output / "results.json").write_text(json.dumps(record, indent=1) + "\n")
    (arguments.output / "results.md").write_text(report.markdown())
    if any(result.runtime == ORACLE[0] for result in results) and not arguments.quick:
        report.draw(arguments.output / "speed.svg")
    print(f"the results are in {arguments.output}", file=sys.stderr)
    return results


def main() -> int:
    arguments = parse()
    # Unwinding ends the workers, which may be stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # NumPy's own threads would spin beside those being timed.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    model_rows = [row for row in arguments.rows if row.model]
    for row in model_rows:
        zoo.path(row.model)
    for row in arguments.language_rows:
        for runtime in ["backplane", *([] if arguments.profile else arguments.language_peers)]:
            zoo.path(language.model_for(row, runtime))
    try:
        if not arguments.profile:
            ours = ("backplane", *VARIANTS)
            return int(any(r.failure and r.runtime in ours for r in compare(arguments)))
        for row in model_rows:
            for _, precision in entries_for(row, [], arguments.precisions):
                profile(row, Settings(arguments.threads, precision, arguments.set))
        for row in arguments.language_rows:
            for phase in language.profile_language(row, decoder_settings(row, arguments)):
                print_profile(*phase)
    except WorkerError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
