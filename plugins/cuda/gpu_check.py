#!/usr/bin/env python3
"""Checks the cuda plugin on a machine with an NVIDIA GPU, PyTorch and transformers.

It needs no network and no onnx package: every model is made here, from a seed. Each part runs in
a process of its own, so the check goes on after a failure, a crash or a hang, and all of it goes
into one report. Exits with 1 if anything is wrong. Speed is reported, and never fails the check.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from gpu_checks import steps
from gpu_checks.processes import Runner
from gpu_checks.report import Report


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--json", type=Path, default="gpu_check.json", help="the report (default: %(default)s)")
    add("--budget", type=float, default=450, help="seconds for it all (default: %(default)s)")
    add("--steps", nargs="+", choices=steps.STEPS, default=steps.STEPS)
    add("--models", nargs="+", choices=steps.MODELS, default=steps.MODELS)
    add("--filter", help="passed to backplane check")
    add("--jobs", type=int, help="processes at once (default: by cores and memory)")
    add("--seconds", type=float, default=0.5, help="how long to time each engine")
    add("--prefix", type=Path, help="the folder with bin/ and lib/ (default: above this script)")
    add("--plugin", type=Path, help="another build of the plugin; its speed is not judged")
    add("--tiny", action="store_true", help="shrink the models, to try the script out")
    options = parser.parse_args()
    above = Path(__file__).resolve().parents[2]
    if options.prefix is None:
        options.prefix = above if (above / "bin/backplane").exists() else above / "build/release"
    options.prefix = options.prefix.resolve()
    if not (options.prefix / "bin/backplane").exists():
        parser.error(f"{options.prefix} has no bin/backplane; give --prefix")
    if not os.access(options.json.resolve().parent, os.W_OK) or options.json.is_dir():
        parser.error(f"cannot write {options.json}; give another --json")
    if options.budget <= 0 or (options.jobs is not None and options.jobs < 1):
        parser.error("--budget and --jobs must be above 0")
    return options


def main() -> int:
    options = parse_options()
    # As if this Python's environment were active, for the sake of the backplane command.
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ.get('PATH', '')}"
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")  # Several compile at once.
    if options.plugin:
        settings = [f"plugin={options.plugin.resolve()}", os.environ.get("BACKPLANE_OPTIONS")]
        os.environ["BACKPLANE_OPTIONS"] = ";".join(filter(None, settings))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = Report(options.json, on_gpu=not options.plugin and not options.tiny)
    with tempfile.TemporaryDirectory(prefix="gpu_check-") as folder:
        runner = Runner(report, Path(folder), options.budget)
        try:
            steps.Check(options, runner, report).run()
        except KeyboardInterrupt:
            report.add("FAILED", "check", "interrupted")
        finally:
            runner.stop_all()
    report.finish()
    return 1 if report.count("FAILED") else 0


if __name__ == "__main__":
    sys.exit(main())
