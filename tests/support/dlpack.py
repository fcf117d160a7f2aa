"""DLPack capsules, read and made by hand."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

CPU, CUDA, CUDA_HOST, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 11, 13
READ_ONLY, IS_COPIED = 1, 2

_FLOAT = 2
_NAME = b"dltensor_versioned"
_Deleter = ctypes.CFUNCTYPE(None, c_void_p)
_open = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_seal = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
#: A consumer may call a deleter at any later time.
_made: list["Array"] = []


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


def contents(capsule: object) -> Managed:
    """Valid while the capsule lives."""
    return Managed.from_address(_open(capsule, _NAME))


def flags(capsule: object) -> int:
    return int(contents(capsule).flags)


class Array:
    """A producer of `count` floats at an address. `order` gets the consumer's stream."""

    def __init__(
        self,
        address: int,
        count: int,
        device: tuple[int, int],
        offset: int = 0,
        flags: int = 0,
        order: Callable[[int | None], object] = lambda stream: None,
    ) -> None:
        self.releases = 0
        self._device, self._order = device, order
        tensor = Tensor(address, *device, 1, _FLOAT, 32, 1, (c_int64 * 1)(count), None, offset)
        self._managed = Managed(1, 0, None, _Deleter(self._release), flags, tensor)
        _made.append(self)

    def _release(self, _: int) -> None:
        self.releases += 1

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, *, stream: int | None = None, max_version: object = None) -> object:
        self._order(stream)
        return _seal(ctypes.addressof(self._managed), _NAME, None)
