"""OrtValue: a tensor, with ONNX Runtime's methods."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backplane import Device, Error, Runtime, Tensor, from_dlpack
from backplane.ort import _dtypes, _pointers, _providers
from backplane.ort._errors import require


def find_device(runtime: Runtime, device_type: str, device_id: int) -> Device:
    """`device_type` is "cpu", "cuda" or the name of another plugin."""
    require(isinstance(device_type, str), "'device_type'", "a str", device_type)
    plugin = device_type.lower()
    return Device() if plugin == "cpu" else runtime.device(f"{plugin}:{device_id}")


class OrtValue:
    """A dense tensor on the host or on a device."""

    def __init__(self, tensor: Tensor, runtime: Runtime | None = None) -> None:
        require(isinstance(tensor, Tensor), "'tensor'", "a Tensor", tensor)
        self._tensor = tensor
        #: None for host memory, which every runtime can use.
        self._runtime = None if self.device_name() == "cpu" else runtime

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """On the CPU, this shares the array's memory if it is contiguous and writable."""
        require(isinstance(numpy_obj, np.ndarray), "'numpy_obj'", "a NumPy array", numpy_obj)
        runtime = _providers.runtime()
        return cls(
            from_dlpack(np.require(numpy_obj, requirements="W")).to(
                find_device(runtime, device_type, device_id)
            ),
            runtime,
        )

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        """Reads the array's bits as a dtype of the same size that NumPy lacks, such as bfloat16."""
        require(isinstance(data, np.ndarray), "'data'", "a NumPy array", data)
        like = Tensor.empty(_dtypes.from_element_type(onnx_element_type), [1])
        bits = np.require(data, requirements=["C", "W"]).view(f"u{data.itemsize}")
        return cls(from_dlpack(_pointers.relabelled(bits, like)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        runtime = _providers.runtime()
        device = find_device(runtime, device_type, device_id)
        return cls(Tensor.empty(_dtypes.from_element_type(element_type), shape, device), runtime)

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        """Shares another library's array, or the memory of a capsule."""
        is_capsule = type(data).__name__ == "PyCapsule"
        runtime = _providers.runtime()
        return cls(from_dlpack(_pointers.Capsule(data) if is_capsule else data, runtime), runtime)

    def _shared_with(self, runtime: Runtime) -> Tensor | None:
        """A device's memory belongs to one runtime. None if its plugin lets no other use it."""
        if self._runtime in (None, runtime):
            return self._tensor
        try:
            return from_dlpack(self, runtime)
        except (Error, BufferError):
            return None

    def numpy(self) -> NDArray[Any]:
        """The same memory, or a copy if the value is not on the host."""
        return self._tensor.numpy()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        if isinstance(data, OrtValue):
            is_reachable = data._runtime in (None, self._runtime)
            self._tensor.copy_from(data._tensor if is_reachable else data._tensor.to(Device()))
        else:
            self._tensor.copy_from(np.asarray(data))

    def data_ptr(self) -> int:
        return _pointers.address_of(self._tensor)

    def device_name(self) -> str:
        device = self._tensor.device
        return "cpu" if _providers.provider_of(device) == _providers.CPU else device.split(":")[0]

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return _dtypes.type_name(self._tensor.dtype)

    def element_type(self) -> int:
        return _dtypes.number(self._tensor.dtype)

    def tensor_size_in_bytes(self) -> int:
        return (math.prod(self._tensor.shape) * _pointers.bits_of(self._tensor.dtype) + 7) // 8

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(self, **arguments: Any) -> Any:
        return self._tensor.__dlpack__(**arguments)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()
