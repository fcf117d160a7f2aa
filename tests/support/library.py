"""Drives libbackplane in this process, for tests with too many cases for a command each."""

import ctypes
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from support.cli import BINARY

INVALID, UNSUPPORTED, OUT_OF_MEMORY, UNAVAILABLE = 1, 2, 3, 4

Model = Path | bytes | onnx.ModelProto
Tensor = np.ndarray | onnx.TensorProto
Arrays = list[np.ndarray]


class StatusError(Exception):
    """A call gave a status other than BP_OK."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Run(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("num_inputs", c_size_t),
        ("input_names", c_void_p),
        ("inputs", POINTER(c_void_p)),
        ("num_outputs", c_size_t),
        ("outputs", POINTER(c_void_p)),
        ("flags", ctypes.c_uint32),
        ("cancel", c_void_p),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(BINARY.parents[1] / "lib/libbackplane.so"))
    library.bp_last_error.restype = c_char_p
    library.bp_tensor_shape.restype = POINTER(c_int64)
    for name in ("bp_tensor_rank", "bp_tensor_bytes", "bp_model_num_outputs"):
        getattr(library, name).restype = c_size_t
    return library


def _call(name: str, *args: object) -> None:
    status = getattr(_library(), name)(*args)
    if status != 0:
        raise StatusError(status, _library().bp_last_error().decode(errors="replace"))


def _options(options: Mapping[str, str]) -> tuple[object, c_size_t]:
    texts = [text.encode() for pair in options.items() for text in pair]
    return (c_char_p * len(texts))(*texts), c_size_t(len(options))


@contextmanager
def _made(function: str, *args: object) -> Iterator[c_void_p]:
    """The object that a function such as bp_model_load makes, released on exit."""
    handle = c_void_p()
    _call(function, *args, byref(handle))
    try:
        yield handle
    finally:
        getattr(_library(), function.rsplit("_", 1)[0] + "_release")(handle)


def _model(stack: ExitStack, model: Model, folder: Path | None, **options: str) -> c_void_p:
    if isinstance(model, Path):
        return stack.enter_context(_made("bp_model_load", bytes(model), *_options(options)))
    data = model if isinstance(model, bytes) else model.SerializeToString()
    base = folder and bytes(folder)
    size = c_size_t(len(data))
    return stack.enter_context(_made("bp_model_parse", data, size, base, *_options(options)))


def _data(tensor: c_void_p) -> c_void_p:
    data = c_void_p()
    _call("bp_tensor_data", tensor, byref(data))
    return data


def _to_tensor(stack: ExitStack, value: Tensor) -> c_void_p:
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    proto = numpy_helper.from_array(np.asarray(array))
    shape, rank = (c_int64 * len(proto.dims))(*proto.dims), c_size_t(len(proto.dims))
    tensor = stack.enter_context(
        _made("bp_tensor_create", None, None, proto.data_type, shape, rank)
    )
    assert len(proto.raw_data) == _library().bp_tensor_bytes(tensor)
    ctypes.memmove(_data(tensor), proto.raw_data, len(proto.raw_data))
    return tensor


def _to_array(tensor: c_void_p) -> np.ndarray:
    library = _library()
    proto = onnx.TensorProto(
        data_type=library.bp_tensor_dtype(tensor),
        dims=library.bp_tensor_shape(tensor)[: library.bp_tensor_rank(tensor)],
        raw_data=ctypes.string_at(_data(tensor), library.bp_tensor_bytes(tensor)),
    )
    return numpy_helper.to_array(proto)


@functools.cache
def _runtime(**options: str) -> c_void_p:
    runtime = c_void_p()
    _call("bp_runtime_create", *_options(options), None, None, byref(runtime))
    return runtime


def load(model: Model, folder: Path | None = None, **options: str) -> None:
    """Reads a model, with these model options, and lets go of it."""
    with ExitStack() as stack:
        _model(stack, model, folder, **options)


def _run(stack: ExitStack, model: c_void_p, program: c_void_p, inputs: Sequence[Tensor]) -> Arrays:
    tensors = (c_void_p * len(inputs))(*[_to_tensor(stack, value) for value in inputs])
    outputs = (c_void_p * _library().bp_model_num_outputs(model))()
    arguments = _Run(ctypes.sizeof(_Run), len(tensors), None, tensors, len(outputs), outputs)
    _call("bp_program_run", program, byref(arguments))
    for output in outputs:
        stack.callback(_library().bp_tensor_release, c_void_p(output))
    return [_to_array(c_void_p(output)) for output in outputs]


def run(
    model: Model, inputs: Sequence[Tensor] = (), folder: Path | None = None, **options: str
) -> Arrays:
    """Runs a model on inputs in its own order. The options are the program's, such as `device`."""
    with ExitStack() as stack:
        parsed = _model(stack, model, folder)
        program = stack.enter_context(
            _made("bp_program_create", _runtime(), parsed, *_options(options))
        )
        return _run(stack, parsed, program, inputs)


def run_with_plan(model: Model, inputs: Sequence[Tensor], **options: str) -> tuple[Arrays, Any]:
    """Runs a model on a runtime with these options. Returns its outputs, and its plan's JSON."""
    outputs, plan = run_each(model, [inputs], **options)
    return outputs[0], plan


def run_each(
    model: Model, batches: Sequence[Sequence[Tensor]], **options: str
) -> tuple[list[Arrays], Any]:
    """The same, with one program for several sets of inputs in turn."""
    as_json = 1
    with ExitStack() as stack:
        parsed = _model(stack, model, None)
        program = stack.enter_context(
            _made("bp_program_create", _runtime(**options), parsed, *_options({}))
        )
        outputs = [_run(stack, parsed, program, inputs) for inputs in batches]
        plan, text = c_void_p(), c_char_p()
        _call("bp_program_plan", program, byref(plan))
        stack.callback(_library().bp_plan_release, plan)
        _call("bp_plan_report", plan, as_json, byref(text))
        stack.callback(_library().bp_text_release, text)
        return outputs, json.loads(text.value or b"")


def load_tensor(path: Path) -> np.ndarray:
    with _made("bp_tensor_load", bytes(path)) as tensor:
        return _to_array(tensor)


def save_tensor(path: Path, array: np.ndarray) -> None:
    with ExitStack() as stack:
        _call("bp_tensor_save", _to_tensor(stack, array), bytes(path))
