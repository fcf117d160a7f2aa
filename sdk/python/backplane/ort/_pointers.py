"""Bare addresses to tensors and back, through DLPack."""

import ctypes
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backplane import Tensor
from backplane.ort._errors import invalid

_VERSIONED_HEADER_BYTES = 32
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class Capsule:
    """A DLPack capsule as a producer. It takes no stream, so its work counts as the default's."""

    def __init__(self, capsule: Any) -> None:
        name = _capsule_name(capsule)
        if name not in (b"dltensor", b"dltensor_versioned"):
            raise invalid("the capsule is not DLPack's, or has been used already")
        start = 0 if name == b"dltensor" else _VERSIONED_HEADER_BYTES
        self._capsule = capsule
        #: Valid until a consumer has taken the capsule.
        self.fields = _DLTensor.from_address(_capsule_pointer(capsule, name) + start)

    def __dlpack__(self) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.fields.device_type, self.fields.device_id


def _opened(tensor: Tensor) -> Capsule:
    return Capsule(tensor.__dlpack__(max_version=(1, 0)))


def address_of(tensor: Tensor) -> int:
    capsule = _opened(tensor)
    return int((capsule.fields.data or 0) + capsule.fields.byte_offset)


def bits_of(dtype: str) -> int:
    return int(_opened(Tensor.empty(dtype, [1])).fields.bits)


def relabelled(array: NDArray[Any], like: Tensor) -> Capsule:
    """The array's memory, with the dtype and device of `like`. NumPy frees the capsule's struct."""
    capsule, model = Capsule(array.__dlpack__()), _opened(like)
    if capsule.fields.bits != model.fields.bits:
        raise invalid(f"elements of {array.dtype} are not the size of {like.dtype}")
    for field in ("device_type", "device_id", "code"):
        setattr(capsule.fields, field, getattr(model.fields, field))
    return capsule


def at_address(address: int, shape: Sequence[int], like: Tensor) -> Capsule:
    """The caller's memory, which is neither read here nor kept alive."""
    if address <= 0 or min(shape, default=0) < 0 or math.prod(shape) == 0:
        raise invalid(f"no tensor of shape {list(shape)} can be at address {address}")
    unsigned = np.dtype(f"u{max(bits_of(like.dtype) // 8, 1)}")
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": tuple(shape),
        "typestr": unsigned.str,
    }
    return relabelled(np.asarray(SimpleNamespace(__array_interface__=interface)), like)
