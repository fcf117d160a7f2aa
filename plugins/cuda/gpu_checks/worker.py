"""The tasks that run in processes of their own. One that times Backplane never imports PyTorch."""

import contextlib
import json
import os
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from . import built
from .library import Array, Context, Library
from .processes import MAILBOX
from .steps import EXPORTED, GOALS

#: Of the largest element of the result on cpu.
F32_LIMIT = 1e-4
#: A rounding that falls the other way moves a code by one, and the layers after it spread that.
QUANTISED_LIMIT = 5e-2
LANGUAGE_LIMITS = {"float32": 1e-3, "float16": 3e-2}
#: An f16 result may be this many times as far from f32 as PyTorch's own f16 result is.
F16_SLACK = 3
#: The first run is plain, the second records a graph, and the third replays it.
RUNS = 3
BANDWIDTH_GOAL = 0.5
COMPILE_MODES = {"compile": "default", "compile-graphs": "reduce-overhead"}
Runs = dict[tuple[str, str], Callable[[], object]]


def send(kind: str, **record: Any) -> None:
    with open(Path(os.environ[MAILBOX]) / "results", "a") as file:
        file.write(json.dumps({"kind": kind, **record}) + "\n")


def await_turn() -> None:
    (Path(os.environ[MAILBOX]) / "ready").touch()
    sys.stdin.read()


@contextlib.contextmanager
def case(name: str, state: str = "FAILED") -> Iterator[None]:
    """An error ends this case only."""
    try:
        yield
    except Exception as error:
        send("result", state=state, name=name, detail=f"{type(error).__name__}: {error}"[:3000])


def distance(actual: Array, expected: Array) -> float:
    """Infinite for a NaN or another shape."""
    if actual.shape != expected.shape:
        return np.inf
    error = np.abs(actual.astype(np.float64) - expected).max() / np.abs(expected).max()
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def judge(name: str, results: list[Array], expected: Array, limit: float) -> None:
    errors = [distance(result, expected) for result in results]
    detail = f"relative error {', '.join(f'{error:.1e}' for error in errors)}; limit {limit:.1e}"
    send("result", state="ok" if max(errors) <= limit else "FAILED", name=name, detail=detail)


def resized(array: Array, batch: int) -> Array:
    """With its rows repeated, or cut off."""
    return array[np.arange(batch) % len(array)]


def note_libraries(key: str) -> None:
    paths = re.findall(
        r"/\S*lib(?:cuda|cublasLt|cudnn|nvrtc)\S*", Path("/proc/self/maps").read_text()
    )
    send("machine", **{key: sorted(set(paths))})


class Worker:
    def __init__(self, prefix: str, folder: str, tiny: bool, seconds: float) -> None:
        self.prefix, self.folder = Path(prefix), Path(folder)
        self.tiny, self.seconds = tiny, seconds

    @cached_property
    def library(self) -> Library:
        return Library(self.prefix)

    def median_ms(self, run: Callable[[], object]) -> float:
        """`run` must return only when the GPU has finished."""
        for _ in range(RUNS):
            run()
        times: list[float] = []
        end = time.perf_counter() + self.seconds
        while len(times) < RUNS or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)

    def time_in_turn(self, runs: Runs, failure: str) -> None:
        await_turn()
        for (name, engine), run in runs.items():
            with case(f"{name} {engine}", failure):
                send("timing", case=name, engine=engine, ms=self.median_ms(run))

    def runner(
        self, model: Any, device: str, inputs: Mapping[str, Array], **options: str
    ) -> Callable[[], Any]:
        """As with PyTorch, the inputs and the output stay on the device."""
        context = Context(self.library, model, device, **options)
        tensors = {name: self.library.tensor(x).to(device) for name, x in inputs.items()}
        return partial(context.run, tensors, keep_on_device=True)

    # ---- Exported models ----

    def export(self, name: str) -> None:
        import torch

        from . import exported

        send("machine", torch=torch.__version__, transformers=exported.hf.__version__)
        model, inputs = exported.make(name, self.tiny)
        for dtype in EXPORTED[name]:
            tensors = exported.converted(inputs, dtype, "cpu")
            stem = self.folder / f"{name}-{dtype}"
            exported.export(model.to(exported.DTYPES[dtype]), tensors, stem.with_suffix(".onnx"))
            with torch.no_grad():
                np.save(stem, model(*tensors.values()).float().numpy())
            np.savez(stem, **{key: x.numpy() for key, x in tensors.items()})

    def load(self, name: str, dtype: str) -> tuple[Any, dict[str, Array]]:
        stem = self.folder / f"{name}-{dtype}"
        return self.library.load(stem.with_suffix(".onnx")), dict(np.load(f"{stem}.npz"))

    def torch_result(self, name: str, dtype: str = "f32") -> Array:
        return np.load(self.folder / f"{name}-{dtype}.npy")

    def limit(self, name: str, dtype: str) -> float:
        if dtype == "f32":
            return F32_LIMIT
        own = distance(self.torch_result(name, dtype), self.torch_result(name))
        if own == np.inf:
            raise ValueError("PyTorch's own f16 result is not finite, so there is no limit")
        return F16_SLACK * own

    # ---- Results ----

    def compare(self, name: str) -> None:
        if name == "llama-int4":
            return self.compare_language()
        if name not in EXPORTED:
            model, inputs = getattr(built, name.replace("-", "_"))(self.library, self.tiny)
            expected = self.runner(model, "cpu", inputs)().numpy()
            run = self.runner(model, "cuda", inputs)
            return judge(name, [run().numpy() for _ in range(RUNS)], expected, QUANTISED_LIMIT)
        model, inputs = self.load(name, "f32")
        expected = self.runner(model, "cpu", inputs)().numpy()
        for dtype in EXPORTED[name]:
            with case(label := f"{name} {dtype}"):
                model, inputs = self.load(name, dtype)
                run = self.runner(model, "cuda", inputs)
                judge(
                    label, [run().numpy() for _ in range(RUNS)], expected, self.limit(name, dtype)
                )
        if name == "resnet50":
            note_libraries("libraries")

    def compare_language(self) -> None:
        """A prompt and then single tokens, the same ones on each device."""

        def scores(llama: built.Llama, device: str) -> Array:
            decoder, tokens = built.Decoder(llama, device), llama.tokens(40)
            first = decoder.append(tokens[:32], afresh=True)
            return np.stack([first, *(decoder.append([token]) for token in tokens[32:])])

        expected = None
        for dtype, limit in LANGUAGE_LIMITS.items():
            llama = built.Llama(self.library, self.tiny, dtype)
            if expected is None:
                expected = scores(llama, "cpu")
            with case(label := f"llama-int4 f{dtype[-2:]}"):
                judge(label, [scores(llama, "cuda")], expected, limit)

    def share(self, name: str) -> None:
        """In PyTorch's process, whose other thread keeps waiting for the GPU."""
        peer = self.torch_runs(name, "f32", [1])
        done, label = threading.Event(), "beside PyTorch"

        def synchronize() -> None:
            with case(f"{label}, its waits"):
                while not done.wait(0.0002):
                    self.synchronize()

        thread = threading.Thread(target=synchronize, daemon=True)
        thread.start()
        model, inputs = self.load(name, "f32")
        run = self.runner(model, "cuda", inputs)
        results = [run().numpy() for _ in range(RUNS)]
        done.set()
        thread.join()
        expected = self.torch_result(name)
        judge(label, results, expected, F32_LIMIT)
        # PyTorch uses cuDNN only now, and gets the parts that we loaded.
        judge(f"{label}, its result", [peer[1]().cpu().numpy()], expected[:1], 10 * F32_LIMIT)
        note_libraries("libraries beside PyTorch")

    # ---- Speed ----

    def measure(self, name: str) -> None:
        runs: Runs = {}
        for dtype in EXPORTED[name]:
            model, inputs = self.load(name, dtype)
            for batch in GOALS:
                with case(label := f"{name} {dtype} batch {batch}"):
                    rows = {key: resized(x, batch) for key, x in inputs.items()}
                    run = self.runner(model, "cuda", rows)
                    expected = resized(self.torch_result(name), batch)
                    error = max(distance(run().numpy(), expected) for _ in range(RUNS))
                    if error > self.limit(name, dtype):
                        raise ValueError(f"a relative error of {error:.1e}, so it is not timed")
                    runs[label, "backplane"] = run
        self.time_in_turn(runs, "FAILED")

    def synchronize(self) -> None:
        import torch

        (torch.cuda if torch.cuda.is_available() else torch.cpu).synchronize()

    def torch_runs(
        self, name: str, dtype: str, batches: list[int], mode: str | None = None
    ) -> dict[int, Callable[[], Any]]:
        """By batch size. PyTorch gets its fast settings, at our precision. `mode` compiles."""
        import torch

        from . import exported

        if not torch.cuda.is_available() and not self.tiny:
            raise RuntimeError("PyTorch cannot use the GPU")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        model, inputs = exported.make(name, self.tiny)
        model = model.to(device, exported.DTYPES[dtype])
        if name == "resnet50" and dtype == "f16":
            model = model.to(memory_format=torch.channels_last)
        if mode is not None:
            model = torch.compile(model, mode=mode, dynamic=False)
        tensors = exported.converted(inputs, dtype, device).values()
        wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize

        def run(rows: list[Any]) -> Any:
            with torch.inference_mode():
                output = model(*rows)
            wait()
            return output

        return {batch: partial(run, [resized(x, batch) for x in tensors]) for batch in batches}

    def eager(self, name: str) -> None:
        runs: Runs = {}
        for dtype in EXPORTED[name]:
            for batch, run in self.torch_runs(name, dtype, list(GOALS)).items():
                runs[f"{name} {dtype} batch {batch}", "eager"] = run
        self.time_in_turn(runs, "skipped")

    def compile(self, name: str, dtype: str, seconds: float) -> None:
        """Begins no compilation after `seconds`."""
        end, runs = time.monotonic() + seconds, {}
        engines = {
            engine: self.torch_runs(name, dtype, list(GOALS), mode)
            for engine, mode in COMPILE_MODES.items()
        }
        for batch in GOALS:
            label = f"{name} {dtype} batch {batch}"
            for engine, by_batch in engines.items():
                with case(f"{label} {engine}", "skipped"):
                    if time.monotonic() > end:
                        raise TimeoutError("out of time; raise --budget")
                    by_batch[batch]()
                    runs[label, engine] = by_batch[batch]
        self.time_in_turn(runs, "skipped")

    def bandwidth(self) -> float:
        """The bytes that the driver's own copy reads and writes in a second, far past any cache."""
        size = 1 << (16 if self.tiny else 30)
        block = self.library.tensor(np.ones(size, np.uint8))
        source, target = block.to("cuda"), block.to("cuda")

        def copy() -> None:
            target.copy_from(source)
            target.wait()

        return 2 * size / (self.median_ms(copy) / 1000)

    def decode(self) -> None:
        """Each step brings its scores to the host. The time to choose a token is left out."""
        bandwidth = self.bandwidth()
        send("machine", bytes_a_second=bandwidth)
        count = 8 if self.tiny else 128
        for dtype in ("float16", "float32"):
            with case(label := f"llama-int4 f{dtype[-2:]} decoding"):
                llama = built.Llama(self.library, self.tiny, dtype)
                decoder, tokens = built.Decoder(llama, "cuda"), llama.tokens(2 * count)
                prompt_ms = self.median_ms(partial(decoder.append, tokens[:count], afresh=True))
                for _ in range(2):  # The first pass warms up.
                    decoder.append(tokens[:count], afresh=True)
                    start = time.perf_counter()
                    for token in tokens[count:]:
                        decoder.append([token])
                    rate = count / (time.perf_counter() - start)
                share = rate * llama.bytes / bandwidth
                detail = f"{rate:.0f} tokens/s on {llama.weights / 1e9:.2f}B weights: {share:.0%}"
                detail += f" of {bandwidth / 1e9:.0f} GB/s; {count} of prompt in {prompt_ms:.1f} ms"
                figures = {"tokens_a_second": rate, "share": share, "prompt_ms": prompt_ms}
                met = share >= BANDWIDTH_GOAL
                send("speed", name=label, detail=detail, meets_goal=met, **figures)


def main() -> None:
    settings, task, arguments = json.loads(sys.argv[1])
    getattr(Worker(**settings), task)(*arguments)
