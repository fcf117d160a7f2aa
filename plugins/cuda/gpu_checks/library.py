"""Backplane's C API. The archive has no Python extension, since that would suit one Python only."""

import ctypes
import math
import weakref
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
DTYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10}
KEEP_ON_DEVICE = 1
OPSET = 21


def structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Texts, Handles = POINTER(c_char_p), POINTER(c_void_p)
Port = structure(
    size=c_size_t, name=c_char_p, dtype=c_int32, rank=c_int32, shape=POINTER(c_int64), names=Texts
)
Attribute = structure(
    name=c_char_p,
    count=c_size_t,
    ints=POINTER(c_int64),
    floats=POINTER(c_float),
    strings=Texts,
    tensor=c_void_p,
)
Node = structure(
    size=c_size_t,
    name=c_char_p,
    domain=c_char_p,
    op=c_char_p,
    num_inputs=c_size_t,
    inputs=Texts,
    num_outputs=c_size_t,
    outputs=Texts,
    num_attributes=c_size_t,
    attributes=POINTER(Attribute),
    num_bodies=c_size_t,
    body_names=Texts,
    bodies=Handles,
)
Run = structure(
    size=c_size_t,
    num_inputs=c_size_t,
    input_names=Texts,
    inputs=Handles,
    num_outputs=c_size_t,
    outputs=Handles,
    flags=ctypes.c_uint32,
    cancel=c_void_p,
)


def array_of(kind: Any, values: Sequence[Any]) -> Any:
    return (kind * len(values))(*values)


def texts(values: Sequence[str]) -> Any:
    return array_of(c_char_p, [value.encode() for value in values])


def settings(pairs: Mapping[str, str]) -> tuple[object, c_size_t]:
    return texts([text for pair in pairs.items() for text in pair]), c_size_t(len(pairs))


class Library:
    """With one runtime. It releases tensors and contexts; the rest ends with the process."""

    def __init__(self, prefix: Path) -> None:
        self.c = ctypes.CDLL(str(prefix / "lib/libbackplane.so"))
        self.c.bp_last_error.restype = c_char_p
        self.c.bp_tensor_shape.restype = POINTER(c_int64)
        self.runtime = self.make("bp_runtime_create", *settings({}), None, None)

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.c, function)(*arguments) != 0:
            raise RuntimeError(f"{function}: {self.c.bp_last_error().decode(errors='replace')}")

    def make(self, function: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        self.call(function, *arguments, byref(made))
        return made

    def load(self, file: Path) -> c_void_p:
        return self.make("bp_model_load", bytes(file), *settings({}))

    def tensor(self, array: Array) -> "Tensor":
        """A copy, in host memory."""
        layout = DTYPES[array.dtype.name], array_of(c_int64, array.shape), c_size_t(array.ndim)
        tensor = Tensor(self, self.make("bp_tensor_create", self.runtime, None, *layout))
        if array.size:
            dense = np.ascontiguousarray(array)
            data = self.make("bp_tensor_data", tensor.handle)
            ctypes.memmove(data, dense.ctypes.data, dense.nbytes)
        return tensor


class Tensor:
    def __init__(self, library: Library, handle: c_void_p) -> None:
        self.library, self.handle = library, handle
        weakref.finalize(self, library.c.bp_tensor_release, handle)

    def to(self, device: str | None) -> "Tensor":
        library, name = self.library, device.encode() if device else None
        return Tensor(library, library.make("bp_tensor_to", library.runtime, self.handle, name))

    def copy_from(self, source: "Tensor") -> None:
        self.library.call("bp_tensor_copy", source.handle, self.handle)

    def wait(self) -> None:
        self.library.call("bp_tensor_wait", self.handle)

    def numpy(self) -> Array:
        host, c = self.to(None), self.library.c
        shape = c.bp_tensor_shape(host.handle)[: c.bp_tensor_rank(host.handle)]
        code = c.bp_tensor_dtype(host.handle)
        dtype = np.dtype(next(name for name in DTYPES if DTYPES[name] == code))
        data = self.library.make("bp_tensor_data", host.handle)
        contents = ctypes.string_at(data, math.prod(shape) * dtype.itemsize)
        return np.frombuffer(contents, dtype).reshape(shape)


class Context:
    """A model on one device. On cuda, no node may leave it."""

    def __init__(self, library: Library, model: c_void_p, device: str, **options: str) -> None:
        options |= {"device": device, "strict": "on" if device == "cuda" else "off"}
        program = library.make("bp_program_create", library.runtime, model, *settings(options))
        self.library, self.handle = library, library.make("bp_context_create", program)
        self.num_outputs = library.c.bp_model_num_outputs(model)
        library.c.bp_program_release(program)
        weakref.finalize(self, library.c.bp_context_release, self.handle)

    def carry(self, output: str, input: str) -> None:
        self.library.call("bp_context_carry", self.handle, output.encode(), input.encode())

    def run(self, inputs: Mapping[str, Tensor], keep_on_device: bool = False) -> Tensor:
        """Gives the first output, once it is done. Any others must be carried."""
        given = array_of(c_void_p, [tensor.handle for tensor in inputs.values()])
        outputs = (c_void_p * self.num_outputs)()
        run = Run(ctypes.sizeof(Run), len(given), texts(list(inputs)), given, len(outputs), outputs)
        run.flags = KEEP_ON_DEVICE if keep_on_device else 0
        self.library.call("bp_context_run", self.handle, byref(run))
        return Tensor(self.library, c_void_p(outputs[0]))


class Builder:
    """An operand is the name of a value, or an array, which becomes a constant."""

    def __init__(self, library: Library) -> None:
        self.library, self.handle = library, library.make("bp_builder_create", OPSET)
        self.values = 0

    def fresh(self) -> str:
        self.values += 1
        return f"v{self.values}"

    def input(self, name: str, dtype: str, shape: Sequence[int]) -> str:
        """-1 is a dimension that varies."""
        port = Port(ctypes.sizeof(Port), name.encode(), DTYPES[dtype], len(shape))
        port.shape = array_of(c_int64, shape)
        self.library.call("bp_builder_add_input", self.handle, byref(port))
        return name

    def constant(self, array: Array) -> str:
        name, tensor = self.fresh(), self.library.tensor(np.asarray(array))
        self.library.call("bp_builder_add_constant", self.handle, name.encode(), tensor.handle)
        return name

    def node(self, op: str, inputs: Sequence[Any], outputs: Sequence[str], **named: Any) -> None:
        """`op` may be "domain::Op"."""
        attributes = []
        for name, value in named.items():
            values = value if isinstance(value, list) else [value]
            attributes.append(Attribute(name.encode(), len(values)))
            if isinstance(values[0], float):
                attributes[-1].floats = array_of(c_float, values)
            else:
                attributes[-1].ints = array_of(c_int64, values)
        domain, _, op = op.rpartition("::")
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        operands = len(names), texts(names), len(outputs), texts(outputs)
        node = Node(ctypes.sizeof(Node), None, domain.encode(), op.encode(), *operands)
        node.num_attributes, node.attributes = len(attributes), array_of(Attribute, attributes)
        self.library.call("bp_builder_add_node", self.handle, byref(node))

    def op(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """A node with one output."""
        self.node(op, inputs, [output := self.fresh()], **attributes)
        return output

    def finish(self, *outputs: str) -> c_void_p:
        for name in outputs:
            port = Port(ctypes.sizeof(Port), name.encode(), 0, -1)
            self.library.call("bp_builder_add_output", self.handle, byref(port))
        return self.library.make("bp_builder_finish", self.handle)
