"""The names that Backplane, ONNX and NumPy give each dtype."""

from typing import Any

import numpy as np

from backplane.ort._errors import invalid

#: Backplane's name, then ONNX's name and number.
_ROWS = {
    "f32": ("float", 1),
    "u8": ("uint8", 2),
    "i8": ("int8", 3),
    "u16": ("uint16", 4),
    "i16": ("int16", 5),
    "i32": ("int32", 6),
    "i64": ("int64", 7),
    "bool": ("bool", 9),
    "f16": ("float16", 10),
    "f64": ("double", 11),
    "u32": ("uint32", 12),
    "u64": ("uint64", 13),
    "bf16": ("bfloat16", 16),
    "f8e4m3fn": ("float8e4m3fn", 17),
    "f8e4m3fnuz": ("float8e4m3fnuz", 18),
    "f8e5m2": ("float8e5m2", 19),
    "f8e5m2fnuz": ("float8e5m2fnuz", 20),
    "u4": ("uint4", 21),
    "i4": ("int4", 22),
    "f4e2m1": ("float4e2m1", 23),
    "f8e8m0": ("float8e8m0", 24),
    "u2": ("uint2", 25),
    "i2": ("int2", 26),
    "f6e2m3": ("float6e2m3", 27),
    "f6e3m2": ("float6e3m2", 28),
}
_BY_NUMBER = {number: dtype for dtype, (_, number) in _ROWS.items()}
_BY_NUMPY = {name: dtype for dtype, (name, _) in _ROWS.items()} | {
    "float32": "f32",
    "float64": "f64",
}


def type_name(dtype: str) -> str:
    """As in "tensor(float)"."""
    return f"tensor({_ROWS[dtype][0]})"


def number(dtype: str) -> int:
    return _ROWS[dtype][1]


def numpy_name(type_name: str) -> str:
    name = type_name.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)


def from_element_type(element_type: Any) -> str:
    """Takes a NumPy dtype, or ONNX's number for one."""
    if isinstance(element_type, int):
        dtype = _BY_NUMBER.get(element_type)
    else:
        dtype = None if element_type is None else _BY_NUMPY.get(np.dtype(element_type).name)
    if dtype is None:
        raise invalid(f"'element_type' is {element_type!r}, which is not a numeric dtype")
    return dtype


class TypeHelper:
    """The part of `onnxruntime.transformers.io_binding_helper` that Optimum needs for runs."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return np.dtype(numpy_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, numpy_name(ort_type))
