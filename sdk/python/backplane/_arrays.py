"""NumPy's arrays, for the extension. Older NumPy has no read-only flag in its DLPack."""

import functools
import sys
from types import SimpleNamespace
from typing import Any

from backplane._native import Tensor


def _writable(array: Any) -> Any:
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return sys.modules["numpy"].asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def without_read_only_flag(value: Any) -> Any:
    """The same memory, if the value is a read-only array. Otherwise None."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray) or value.flags.writeable:
        return None
    return _writable(value)


@functools.cache
def _keeps_the_flag() -> bool:
    import numpy as np

    return bool(np.from_dlpack(Tensor.empty("u8", [1])).flags.writeable)


def to_numpy(tensor: Tensor) -> Any:
    """Shares host memory. Older NumPy makes all that DLPack gives it read-only."""
    import numpy as np

    if _keeps_the_flag():
        return np.from_dlpack(tensor)
    try:
        tensor.__dlpack__()
    except BufferError:
        # The tensor is read-only. It cannot be shared in the old form, and a copy does as well.
        return np.from_dlpack(_copy_of(tensor))
    return _writable(np.from_dlpack(tensor))


def _copy_of(tensor: Tensor) -> Tensor:
    copy = Tensor.empty(tensor.dtype, tensor.shape)
    copy.copy_from(tensor)
    return copy
