"""Runs node tests: PYTHONPATH=tests python -m onnx_suite.runner [--device DEVICE] [PATTERN]."""

import argparse
import multiprocessing
import re
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from support import library

from onnx_suite import cases

PATIENCE_S = 120


def expected_failures(device: str, form: str = "given") -> dict[str, str]:
    """For each listed case, how the description of its failure starts."""
    # Constants are folded one node at a time, each in its own dtype.
    widened = device != "reference" and form != "constant"
    listed, outcome, unless = {}, "", ""
    for line in Path(__file__).with_name("expected_failures.txt").read_text().splitlines():
        if line.startswith("["):
            outcome, _, unless = line.strip("[]").partition(" unless ")
        elif line and not line.startswith("#") and not (unless == "widened" and widened):
            listed[line] = outcome
    return listed


def difference(got: np.ndarray, stored: TensorProto, case: cases.Case) -> str | None:
    """Compares as the onnx package's own runner does."""
    want = numpy_helper.to_array(stored)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} is not {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "iub":
        close = got == want
    else:
        rtol = max(case.rtol, 2**-6) if stored.data_type == TensorProto.BFLOAT16 else case.rtol
        got, want = got.astype(np.float64), want.astype(np.float64)
        close = np.isclose(got, want, rtol, case.atol, equal_nan=True)
    wrong = np.flatnonzero(~close)
    if wrong.size == 0:
        return None
    at = wrong[0]
    return f"{wrong.size} of {want.size}; element {at} is {got.flat[at]}, not {want.flat[at]}"


def failure(case: cases.Case, device: str) -> str | None:
    try:
        outputs = library.run(case.model, case.inputs, device=device)
    except library.StatusError as error:
        refused = error.status in (library.INVALID, library.UNSUPPORTED)
        return f"{'refused' if refused else 'error'}: {error}"
    for index, (got, stored) in enumerate(zip(outputs, case.outputs, strict=True)):
        if found := difference(got, stored, case):
            return f"differs: output {index}: {found}"
    return None


def work(todo: list[cases.Case], device: str, results: Connection) -> None:
    for case in todo:
        results.send(failure(case, device))


def failures(todo: list[cases.Case], device: str) -> dict[str, str]:
    """Describes each case that fails. They run in a child, so a crash or hang fails only one."""
    context = multiprocessing.get_context("fork")
    outcomes: list[str | None] = []
    while len(outcomes) < len(todo):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(todo[len(outcomes) :], device, writer))
        child.start()
        writer.close()
        try:
            while reader.poll(PATIENCE_S):
                outcomes.append(reader.recv())
            child.kill()
        except EOFError:
            pass
        child.join()
        if len(outcomes) < len(todo):
            outcomes.append(f"crashed: exit code {child.exitcode}")
    return {case.name: text for case, text in zip(todo, outcomes, strict=True) if text}


def surprises(todo: list[cases.Case], failed: dict[str, str], listed: dict[str, str]) -> list[str]:
    """The failures that are not listed, and the listed cases that did not fail as listed."""
    lines = []
    for case in todo:
        text = failed.get(case.name, "passes, so take it off the list")
        if not text.startswith(listed.get(case.name, "passes")):
            lines.append(f"{case.name}: {' '.join(text.split())}")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--device", default="reference")
    parser.add_argument("--form", default="given", choices=cases.FORMS)
    args = parser.parse_args()
    form = cases.FORMS[args.form]
    todo = [form(case) for case in cases.load() if re.search(args.pattern, case.name)]
    failed = failures(todo, args.device)
    lines = surprises(todo, failed, expected_failures(args.device, args.form))
    print(*lines, f"{len(todo) - len(failed)} of {len(todo)} pass", sep="\n")
    return 1 if lines or not todo else 0


if __name__ == "__main__":
    sys.exit(main())
