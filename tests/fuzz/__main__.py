"""Seeds the fuzzers from the tests' own files, and runs them side by side."""

import argparse
import hashlib
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import pytest
from onnx_suite import cases
from support import cli, library

BUILD = cli.ROOT / "build/fuzz"
FUZZERS = ["onnx", "tensor_file", "target_file"]
#: The functions of `library` whose first argument is a seed, and for which fuzzer.
READERS = {"load": "onnx", "run": "onnx", "run_each": "onnx", "load_tensor": "tensor_file"}
LARGEST_SEED = 64 * 1024
# The sanitizers slow the code down about tenfold, so this stands for a refusal within a second.
LIMITS = ["-timeout=10", "-rss_limit_mb=4096", f"-max_len={LARGEST_SEED}"]


def add_seed(fuzzer: str, source: Path | bytes | onnx.ModelProto | onnx.TensorProto) -> None:
    if isinstance(source, Path):
        data = source.read_bytes() if source.is_file() else b""
    else:
        data = source if isinstance(source, bytes) else source.SerializeToString()
    if len(data) <= LARGEST_SEED:
        (BUILD / "corpus" / fuzzer / hashlib.sha1(data).hexdigest()).write_bytes(data)


def recording(fuzzer: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(source: Any, *args: Any, **options: Any) -> Any:
        too_large = False
        try:
            return function(source, *args, **options)
        except library.StatusError as error:
            # One mutation brings it just under the limit, which is too slow under the sanitizers.
            too_large = "once its functions are inlined" in str(error)
            raise
        finally:
            if not too_large:
                add_seed(fuzzer, source)

    return wrapper


def seed() -> None:
    for fuzzer in FUZZERS:
        (BUILD / "corpus" / fuzzer).mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        for name, fuzzer in READERS.items():
            patch.setattr(library, name, recording(fuzzer, getattr(library, name)))
        pytest.main(
            [*(str(cli.ROOT / "tests/core" / area) for area in ("onnx", "rewrites")), "--tb=no"]
        )
    for path in (cli.ROOT / "tests/models/tiny").glob("*.onnx"):
        add_seed("onnx", path)
    for case in cases.load():
        if "expanded" not in case.name:
            add_seed("onnx", cases.with_free_dimensions(cases.with_constant_inputs(case, 1)).model)
        if case.name.startswith("test_cast_"):
            add_seed("tensor_file", case.outputs[0])
    for ops in ("MatMul", "Add,Cast,Conv,Gather"):
        table = cli.backplane("ops", "sim", "--json", "--set", f"sim.ops={ops}").stdout
        add_seed("target_file", table.encode())


def start(fuzzer: str, seconds: int) -> subprocess.Popen[bytes]:
    command = [f"bin/fuzz_{fuzzer}", f"corpus/{fuzzer}", f"-max_total_time={seconds}", *LIMITS]
    with (BUILD / f"{fuzzer}.log").open("wb") as log:
        return subprocess.Popen(command, cwd=BUILD, stdout=log, stderr=log)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev test --fuzz", description=__doc__)
    parser.add_argument("seconds", nargs="?", type=int, default=60)
    parser.add_argument("--only", choices=FUZZERS, action="append")
    args = parser.parse_args()
    if not (BUILD / "corpus").exists():
        seed()
    running = {fuzzer: start(fuzzer, args.seconds) for fuzzer in args.only or FUZZERS}
    for fuzzer, process in running.items():
        process.wait()
        log = (BUILD / f"{fuzzer}.log").read_text(errors="replace")
        if process.returncode == 0:
            print(f"{fuzzer}: {re.findall('Done .*', log)[-1]}")
        else:
            print(f"{fuzzer} failed; its input is in {BUILD}\n{log[-6000:]}")
    return int(any(process.returncode for process in running.values()))


if __name__ == "__main__":
    sys.exit(main())
