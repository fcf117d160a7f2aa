"""One model in one runtime, at that runtime's best settings for latency."""

from __future__ import annotations

import ctypes
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_double, c_int64, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

Inputs = dict[str, Any]
LIBRARY = Path(__file__).resolve().parents[2] / "build/release/lib/libbackplane.so"


@dataclass(frozen=True)
class Settings:
    threads: int
    precision: str
    #: For Backplane's runtime.
    options: dict[str, str] = field(default_factory=dict)
    #: The inputs' shapes, if they never change. OpenVINO is faster when it is told.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    #: For ONNX Runtime, whose u8 by i8 products saturate on a CPU without VNNI unless it is asked.
    exact_integers: bool = False


def _backplane_options(settings: Settings) -> dict[str, str]:
    precision = "exact" if settings.precision == "f32" else settings.precision
    options = {"device": "cpu", "threads": str(settings.threads), "precision": precision}
    return options | settings.options


class Session(ABC):
    """Making one imports the runtime, which is not timed."""

    version: str

    @abstractmethod
    def load(self, model: Path, settings: Settings, carried: dict[str, str]) -> None:
        """`carried` maps outputs to the inputs that they become when a run leaves those out."""

    @abstractmethod
    def run(self, inputs: Inputs) -> Any:
        """Returns the first output, which is valid until the next run."""


class OnnxRuntime(Session):
    def __init__(self) -> None:
        import onnxruntime

        self._api = onnxruntime
        self.version = onnxruntime.__version__

    def load(self, model: Path, settings: Settings, carried: dict[str, str]) -> None:
        options = self._api.SessionOptions()
        options.intra_op_num_threads = settings.threads
        options.graph_optimization_level = self._api.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.log_severity_level = 3
        if settings.exact_integers:
            options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = self._open(model, options, settings)
        self._targets = [carried.get(output.name) for output in self._session.get_outputs()]
        self._state: Inputs = {}

    def _open(self, model: Path, options: Any, settings: Settings) -> Any:
        return self._api.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(self, inputs: Inputs) -> Any:
        outputs = self._session.run(None, self._state | inputs)
        self._state = {name: x for name, x in zip(self._targets, outputs, strict=True) if name}
        return outputs[0]


class Provider(OnnxRuntime):
    """Backplane inside ONNX Runtime, which may run no node itself."""

    def __init__(self) -> None:
        from backplane import ort_provider

        super().__init__()
        name = ort_provider.get_ep_name()
        self._api.register_execution_provider_library(name, ort_provider.get_library_path())
        self._devices = [each for each in self._api.get_ep_devices() if each.ep_name == name]

    def _open(self, model: Path, options: Any, settings: Settings) -> Any:
        options.add_provider_for_devices(self._devices, _backplane_options(settings))
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return self._api.InferenceSession(model, options, enable_fallback=False)


class OpenVino(Session):
    def __init__(self) -> None:
        # Its model converter is not needed, and sends telemetry when imported.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        self._api = openvino
        self.version = openvino.__version__.split("-")[0]

    def load(self, model: Path, settings: Settings, carried: dict[str, str]) -> None:
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": settings.threads,
            "INFERENCE_PRECISION_HINT": settings.precision,
        }
        core = self._api.Core()
        parsed = core.read_model(model)
        if settings.shapes:
            parsed.reshape(settings.shapes)
        compiled = core.compile_model(parsed, "CPU", config)
        # Two requests take turns, so that one reads the other's outputs without a copy.
        self._requests = [compiled.create_infer_request() for _ in range(2 if carried else 1)]
        self._carried = carried

    def run(self, inputs: Inputs) -> Any:
        self._requests.reverse()
        request, previous = self._requests[0], self._requests[-1]
        state = {
            name: previous.get_tensor(output)
            for output, name in self._carried.items()
            if name not in inputs
        }
        return request.infer(state | inputs, share_inputs=True, share_outputs=True)[0]


class _Run(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("num_inputs", c_size_t),
        ("input_names", POINTER(c_char_p)),
        ("inputs", POINTER(c_void_p)),
        ("num_outputs", c_size_t),
        ("outputs", POINTER(c_void_p)),
        ("flags", c_uint32),
        ("cancel", c_void_p),
    )


class Backplane(Session):
    _DTYPES: ClassVar[dict[Any, int]] = {
        np.dtype("float32"): 1,
        np.dtype("int32"): 6,
        np.dtype("int64"): 7,
        np.dtype("float16"): 10,
    }
    _TRACE = 4

    def __init__(self) -> None:
        self._api = api = ctypes.CDLL(str(LIBRARY))
        api.bp_version.restype = api.bp_last_error.restype = c_char_p
        api.bp_tensor_shape.restype = POINTER(c_int64)
        for function in (api.bp_tensor_rank, api.bp_tensor_bytes, api.bp_model_num_outputs):
            function.restype = c_size_t
        api.bp_profile_multiply_adds.restype = c_double
        api.bp_tensor_release.argtypes = [c_void_p]
        self.version = api.bp_version().decode()

    def _check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self._api.bp_last_error().decode())

    def _make(self, function: Any, *arguments: object) -> c_void_p:
        made = c_void_p()
        self._check(function(*arguments, byref(made)))
        return made

    def load(self, model: Path, settings: Settings, carried: dict[str, str]) -> None:
        api, none = self._api, c_size_t(0)
        texts = [text.encode() for pair in _backplane_options(settings).items() for text in pair]
        pairs = (c_char_p * len(texts))(*texts)
        runtime = self._make(api.bp_runtime_create, pairs, c_size_t(len(texts) // 2), None, None)
        parsed = self._make(api.bp_model_load, bytes(model), None, none)
        program = self._make(api.bp_program_create, runtime, parsed, None, none)
        self._context = self._make(api.bp_context_create, program)
        for output, name in carried.items():
            self._check(api.bp_context_carry(self._context, output.encode(), name.encode()))
        self._outputs = (c_void_p * api.bp_model_num_outputs(parsed))()
        self._flags = 0

    def _wrap(self, array: Any) -> c_void_p:
        shape, rank = (c_int64 * array.ndim)(*array.shape), c_size_t(array.ndim)
        dtype, data = self._DTYPES[array.dtype], c_void_p(array.ctypes.data)
        return self._make(
            self._api.bp_tensor_wrap, None, None, dtype, shape, rank, data, None, None
        )

    def _view(self, tensor: c_void_p) -> Any:
        api = self._api
        dtype = next(k for k, v in self._DTYPES.items() if v == api.bp_tensor_dtype(tensor))
        address = self._make(api.bp_tensor_data, tensor).value or 0
        memory = (ctypes.c_char * api.bp_tensor_bytes(tensor)).from_address(address)
        return np.ndarray(api.bp_tensor_shape(tensor)[: api.bp_tensor_rank(tensor)], dtype, memory)

    def run(self, inputs: Inputs) -> Any:
        outputs, count = self._outputs, len(inputs)
        for index, output in enumerate(outputs):
            if output:
                self._api.bp_tensor_release(output)
                outputs[index] = None
        names = (c_char_p * count)(*[name.encode() for name in inputs])
        tensors = (c_void_p * count)(*[self._wrap(array) for array in inputs.values()])
        run = _Run(ctypes.sizeof(_Run), count, names, tensors, len(outputs), outputs, self._flags)
        self._check(self._api.bp_context_run(self._context, byref(run)))
        for tensor in tensors:
            self._api.bp_tensor_release(tensor)
        return self._view(c_void_p(outputs[0]))

    def start_tracing(self) -> None:
        self._flags = self._TRACE

    def trace(self) -> list[dict[str, Any]]:
        """The timed events of the latest run."""
        text = self._make(self._api.bp_context_trace, self._context)
        events = json.loads(ctypes.string_at(text))["traceEvents"]
        self._api.bp_text_release(text)
        return [event for event in events if "dur" in event]

    @contextmanager
    def _profiled(self, runs: list[Inputs]) -> Iterator[c_void_p]:
        api, profiles = self._api, []
        self.start_tracing()
        for inputs in runs:
            self.run(inputs)
            profiles.append(self._make(api.bp_context_profile, self._context))
        for more in profiles[1:]:
            self._check(api.bp_profile_add(profiles[0], more))
        yield profiles[0]
        for each in profiles:
            api.bp_profile_release(each)

    def multiply_adds(self, runs: list[Inputs]) -> float:
        """Of all the runs, by the direct method."""
        with self._profiled(runs) as profile:
            return len(runs) * float(self._api.bp_profile_multiply_adds(profile))

    def profile(self, runs: list[Inputs], untraced_ms: float) -> str:
        """Traces the runs, and reports on a mean one."""
        with self._profiled(runs) as profile:
            text = self._make(self._api.bp_profile_report, profile, 0, c_double(untraced_ms))
        report = ctypes.string_at(text).decode()
        self._api.bp_text_release(text)
        return report


class BackplanePackage(Backplane):
    """Through the Python package, for runs so short that ctypes would outweigh them."""

    def load(self, model: Path, settings: Settings, carried: dict[str, str]) -> None:
        import backplane

        runtime = backplane.Runtime(_backplane_options(settings))
        self._own, self._flags = backplane.Context(runtime.compile(model)), 0

    def run(self, inputs: Inputs) -> Any:
        arrays = [output.numpy() for output in self._own.run(inputs, trace=self._flags != 0)]
        return arrays[0]

    def trace(self) -> list[dict[str, Any]]:
        return [event for event in json.loads(self._own.trace())["traceEvents"] if "dur" in event]


SESSIONS: dict[str, type[Session]] = {
    "backplane": Backplane,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "provider": Provider,
}
