#!/usr/bin/env python3
"""Checks the cuda plugin on a machine with an NVIDIA GPU, PyTorch and transformers.

It needs no network and no onnx package: the models are randomly initialised and exported here.
It runs the conformance suite, plainly and under compute-sanitizer; compares whole models with
PyTorch; and times them at batch 1 beside PyTorch eager and torch.compile, each in its own process.
Exits with 1 if anything is wrong. Speed is reported, and never fails the script.
"""

import argparse
import ctypes
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import Any

MODELS = ("minilm", "bert", "vit", "resnet50")
PEERS = ("eager", "compile", "compile-graphs")
STEPS = ("ops", "sanitizer", "models")
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
LENGTH = 128
F32_TOLERANCE = 1e-4
#: An f16 result may be this many times as far from f32 as PyTorch's own f16 result is.
F16_SLACK = 3
EAGER_GOAL, COMPILE_GOAL = 2.0, 1.0
KEEP_ON_DEVICE = 1

Options = argparse.Namespace


# ---- Models, in the worker processes ----


def build_model(name: str, tiny: bool) -> tuple[Any, dict[str, Any]]:
    """A seeded model in f32 on the CPU, and its inputs. It gives one tensor."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2}
    sizes = sizes | {"intermediate_size": 128} if tiny else {}
    side = 32 if tiny else 224
    inputs = {"pixel_values": torch.randn(1, 3, side, side)}
    model: Any
    if name == "resnet50":
        stages = {"depths": [1, 1], "hidden_sizes": [16, 32], "embedding_size": 8} if tiny else {}
        model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000, **stages))
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():  # Without real statistics, the activations grow past f16's range.
            model.train()(torch.randn(4, 3, side, side))
    elif name == "vit":
        config = hf.ViTConfig(num_labels=1000, image_size=side, **sizes)
        model = hf.ViTForImageClassification(config)
    else:
        if name == "minilm" and not tiny:
            sizes = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
        model = hf.BertModel(hf.BertConfig(**sizes), add_pooling_layer=False)
        ids = torch.randint(1, 1000, (1, 16 if tiny else LENGTH))
        mask = torch.ones_like(ids)
        mask[:, -3:] = 0
        inputs = {"input_ids": ids, "attention_mask": mask}

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return self.model(**dict(zip(inputs, tensors, strict=True)))[0]

    return FirstOutput().eval(), inputs


def converted(model: Any, inputs: dict[str, Any], precision: str, device: str) -> tuple[Any, Any]:
    import torch

    dtype = torch.float16 if precision == "f16" else torch.float32
    tensors = [x.to(device, dtype if x.is_floating_point() else x.dtype) for x in inputs.values()]
    return model.to(device, dtype), tuple(tensors)


def export(options: Options, folder: Path, name: str, precision: str) -> None:
    """Writes the ONNX file and its inputs, with the tracing exporter."""
    import numpy as np
    import torch

    # This is the exporter's one use of the onnx package, and it changes nothing in these models.
    for home in ("torch.onnx._internal.torchscript_exporter", "torch.onnx._internal"):
        try:
            steps: Any = importlib.import_module(f"{home}.onnx_proto_utils")
        except ImportError:
            continue
        steps._add_onnxscript_fn = lambda model, _opsets: model

    model, inputs = build_model(name, options.tiny)
    if name != "resnet50":  # For a masked SDPA in f16, this exporter writes an ill-typed graph.
        model.model.set_attn_implementation("eager")
    model, tensors = converted(model, inputs, precision, "cpu")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        file = str(folder / "model.onnx")
        torch.onnx.export(
            model, tensors, file, input_names=list(inputs), opset_version=17, dynamo=False
        )
    for index, tensor in enumerate(tensors):
        np.save(folder / f"input_{index}.npy", tensor.numpy())


def median_ms(run: Callable[[], object], seconds: float) -> float:
    """`run` must return only when the GPU has finished."""
    for _ in range(5):
        run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def run_torch(options: Options, folder: Path, name: str, precision: str, engine: str) -> float:
    import numpy as np
    import torch

    gpu = torch.cuda.is_available()
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model, inputs = build_model(name, options.tiny)
    model, tensors = converted(model, inputs, precision, "cuda" if gpu else "cpu")
    if name == "resnet50" and precision == "f16":
        model = model.to(memory_format=torch.channels_last)
    if engine != "eager":
        model = torch.compile(model, mode="default" if engine == "compile" else "reduce-overhead")

    def run() -> Any:
        output = model(*tensors)
        if gpu:
            torch.cuda.synchronize()
        return output

    with torch.inference_mode():
        result = median_ms(run, options.seconds)
        np.save(folder / f"{engine}.npy", run().float().cpu().numpy())
    return result


class Run(ctypes.Structure):
    """bp_run"""

    _fields_ = (
        ("size", c_size_t),
        ("num_inputs", c_size_t),
        ("input_names", c_void_p),
        ("inputs", ctypes.POINTER(c_void_p)),
        ("num_outputs", c_size_t),
        ("outputs", ctypes.POINTER(c_void_p)),
        ("flags", ctypes.c_uint32),
        ("cancel", c_void_p),
    )


def run_backplane(options: Options, folder: Path) -> float:
    """As for PyTorch, the inputs and the output stay on the GPU. Saves the last run's output."""
    library = ctypes.CDLL(str(options.prefix / "lib/libbackplane.so"))
    library.bp_last_error.restype = ctypes.c_char_p

    def call(function: str, *arguments: object) -> None:
        if getattr(library, function)(*arguments) != 0:
            sys.exit(f"{function}: {library.bp_last_error().decode()}")

    def make(function: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        call(function, *arguments, byref(made))
        return made

    def settings(**pairs: str) -> tuple[object, c_size_t]:
        texts = [text.encode() for pair in pairs.items() for text in pair]
        return (ctypes.c_char_p * len(texts))(*texts), c_size_t(len(pairs))

    runtime = make("bp_runtime_create", *settings(), None, None)
    model = make("bp_model_load", bytes(folder / "model.onnx"), *settings())
    program = make("bp_program_create", runtime, model, *settings(device="cuda", strict="on"))
    context = make("bp_context_create", program)
    files = sorted(folder.glob("input_*.npy"))
    on_host = [make("bp_tensor_load", bytes(file)) for file in files]
    inputs = (c_void_p * len(files))(*(make("bp_tensor_to", runtime, x, b"cuda") for x in on_host))
    output = (c_void_p * 1)()  # The first run makes it, and later ones fill it.
    run = Run(ctypes.sizeof(Run), len(inputs), None, inputs, 1, output, KEEP_ON_DEVICE)
    result = median_ms(lambda: call("bp_context_run", context, byref(run)), options.seconds)
    fetched = make("bp_tensor_to", runtime, c_void_p(output[0]), None)
    call("bp_tensor_save", fetched, bytes(folder / "backplane.npy"))
    return result


def work(options: Options) -> None:
    name, precision, engine, place = options.worker
    folder = Path(place)
    if engine == "export":
        export(options, folder, name, precision)
        print(0)
    elif engine == "backplane":
        print(run_backplane(options, folder))
    else:
        print(run_torch(options, folder, name, precision, engine))


# ---- The steps ----


class Report:
    """Prints each result as it comes, and keeps it."""

    def __init__(self) -> None:
        self.results: list[dict[str, Any]] = []

    def add(self, state: str, name: str, detail: str, **figures: Any) -> None:
        self.results.append({"state": state, "name": name, "detail": detail, **figures})
        print(f"{state:8}{name:22}{detail}", flush=True)

    def count(self, state: str) -> int:
        return sum(result["state"] == state for result in self.results)


def execute(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")


def last_words(result: subprocess.CompletedProcess[str]) -> str:
    lines = (result.stdout + result.stderr).strip().splitlines()[-30:]
    return f"exit status {result.returncode}\n" + "\n".join(f"    {line}" for line in lines)


def configure(options: Options) -> None:
    """Points every Backplane process at the cuBLASLt and cuDNN that came with PyTorch."""
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations or [] if wheels else []
    folders = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    settings = [f"cuda.libraries={':'.join(folders)}"] if folders else []
    if options.plugin:
        settings.append(f"plugin={options.plugin.resolve()}")
    settings += filter(None, [os.environ.get("BACKPLANE_OPTIONS")])
    os.environ["BACKPLANE_OPTIONS"] = ";".join(settings)


def find_device(options: Options, report: Report) -> bool:
    result = execute(options.prefix / "bin/backplane", "devices", "--json")
    if result.returncode != 0:
        report.add("FAILED", "device", last_words(result))
        return False
    listing = json.loads(result.stdout)
    found = [device for device in listing["devices"] if device["name"] == "cuda:0"]
    reasons = [plugin["reason"] for plugin in listing["plugins"] if plugin["name"] == "cuda"]
    if found:
        report.add("ok", "device", found[0]["description"])
    else:
        report.add("FAILED", "device", reasons[0] if reasons else "there is no cuda plugin")
    return bool(found)


def check_ops(options: Options, report: Report, name: str, *wrapper: str) -> None:
    selection = ["--filter", options.filter] if options.filter else []
    result = execute(*wrapper, options.prefix / "bin/backplane", "check", "cuda", *selection)
    if result.returncode != 0:
        report.add("FAILED", name, last_words(result))
    else:
        lines = [line for line in result.stdout.splitlines() if not line.startswith("=====")]
        report.add("ok", name, lines[-1] if lines else "")


def check_under_sanitizer(options: Options, report: Report) -> None:
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=search)
    for tool in SANITIZER_TOOLS:
        if sanitizer is None:
            report.add("skipped", tool, "compute-sanitizer was not found")
            continue
        # The suite makes calls fail on purpose, and the libraries' kernels are not ours to check.
        flags = ["--target-processes", "all", "--error-exitcode", "1", "--report-api-errors", "no"]
        flags += [] if tool == "memcheck" else ["--kernel-name", "kns=bp_"]
        check_ops(options, report, tool, sanitizer, "--tool", tool, *flags)


def relative_error(folder: Path, engine: str, truth: Path) -> float:
    import numpy as np

    expected = np.load(truth).astype(np.float64)
    return float(
        np.abs(np.load(folder / f"{engine}.npy") - expected).max() / np.abs(expected).max()
    )


def report_speed(report: Report, label: str, times: dict[str, float]) -> None:
    ours = times["backplane"]
    ratios = {engine: times[engine] / ours for engine in PEERS if engine in times}
    goals = {engine: EAGER_GOAL if engine == "eager" else COMPILE_GOAL for engine in ratios}
    met = all(ratios[engine] >= goal for engine, goal in goals.items())
    text = ", ".join(f"{ratio:.2f}x {engine}" for engine, ratio in ratios.items())
    report.add("ok" if met else "slow", f"{label} speed", f"{ours:.3f} ms: {text}", ms=times)


def check_model(options: Options, report: Report, name: str, precision: str, root: Path) -> None:
    """PyTorch's f32 result is the truth for both precisions, so f32 comes first."""
    label = f"{name} {precision}"
    folder = root / precision
    folder.mkdir()
    times = {}
    for engine in dict.fromkeys(["export", "backplane", "eager", *options.peers]):
        job = ["--worker", name, precision, engine, folder]
        result = execute(sys.executable, __file__, *sys.argv[1:], *job)
        if result.returncode == 0:
            times[engine] = float(result.stdout.split()[-1])
        elif engine.startswith("compile"):
            report.add("skipped", f"{label} {engine}", last_words(result))
        else:
            report.add("FAILED", f"{label} {engine}", last_words(result))
            return
    del times["export"]
    truth = root / "f32/eager.npy"
    if not truth.exists():
        report.add("skipped", label, "there is no f32 result to compare with")
        return
    limit = F32_TOLERANCE
    if precision == "f16":
        limit = F16_SLACK * relative_error(folder, "eager", truth)
    error = relative_error(folder, "backplane", truth)
    detail = f"relative error {error:.1e}, limit {limit:.1e}"
    report.add("ok" if error <= limit else "FAILED", label, detail, error=error)
    if options.plugin:
        report.add("skipped", f"{label} speed", "not the installed plugin, so not a GPU result")
    elif error <= limit:
        report_speed(report, label, times)


def parse_options() -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--prefix", type=Path, help="the folder with bin/ and lib/ (default: above this script)")
    add("--steps", nargs="+", choices=STEPS, default=STEPS)
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--peers", nargs="+", choices=PEERS, default=PEERS)
    add("--filter", help="passed to backplane check")
    add("--seconds", type=float, default=2, help="how long to time each engine")
    add("--json", type=Path, help="also write the results to this file")
    add("--plugin", type=Path, help="another build of the plugin; it is not timed")
    add("--tiny", action="store_true", help="shrink the models, to try the script out")
    add("--worker", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    above = Path(__file__).resolve().parents[2]
    if options.prefix is None:
        options.prefix = above if (above / "bin/backplane").exists() else above / "build/release"
    if not (options.prefix / "bin/backplane").exists():
        parser.error(f"{options.prefix} has no bin/backplane; give --prefix")
    return options


def main() -> int:
    options = parse_options()
    if options.worker:
        work(options)
        return 0
    configure(options)
    report = Report()
    if find_device(options, report):
        if "ops" in options.steps:
            check_ops(options, report, "ops")
        if "sanitizer" in options.steps:
            check_under_sanitizer(options, report)
        for name in options.models if "models" in options.steps else []:
            with tempfile.TemporaryDirectory() as root:
                for precision in ("f32", "f16"):
                    check_model(options, report, name, precision, Path(root))
    print(", ".join(f"{report.count(s)} {s.lower()}" for s in ("ok", "FAILED", "slow", "skipped")))
    if options.json:
        options.json.write_text(json.dumps(report.results, indent=2) + "\n")
    return 1 if report.count("FAILED") else 0


if __name__ == "__main__":
    sys.exit(main())
