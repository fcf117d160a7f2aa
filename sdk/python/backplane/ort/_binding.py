"""IOBinding: a session's inputs and outputs, named ahead of its runs."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from backplane import Device, Tensor, from_dlpack
from backplane.ort import _dtypes, _pointers
from backplane.ort._errors import invalid, listed, require, unsupported
from backplane.ort._options import RunOptions
from backplane.ort._values import OrtValue, find_device

if TYPE_CHECKING:
    from backplane.ort._session import InferenceSession


class IOBinding:
    """Bound memory is not copied: each run reads and writes it as it is then."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        #: The value to fill, or the device on which each run leaves a new one.
        self._outputs: dict[str, OrtValue | Device] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._session._check_input(name)
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        value = self._borrow(device_type, device_id, element_type, shape, buffer_ptr)
        self.bind_ortvalue_input(name, value)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        require(isinstance(ortvalue, OrtValue), "'ortvalue'", "an OrtValue", ortvalue)
        self._session._check_input(name)
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        if buffer_ptr is None:
            self._bind(name, find_device(self._session._runtime, device_type, device_id))
        elif element_type is None or shape is None:
            raise invalid("'buffer_ptr' needs an 'element_type' and a 'shape'")
        else:
            self._bind(name, self._borrow(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        require(isinstance(ortvalue, OrtValue), "'ortvalue'", "an OrtValue", ortvalue)
        self._bind(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        for name in self._outputs:
            if name not in self._results:
                raise invalid(f"output {name!r} has no value yet: call run_with_iobinding first")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Nothing to do: binding queues no copies."""

    def synchronize_outputs(self) -> None:
        """Nothing to do: a run returns when its outputs are complete."""

    def _bind(self, name: str, target: OrtValue | Device) -> None:
        self._session._require_tensors(self._session._output_names([name]))
        self._outputs[name] = target
        if isinstance(target, OrtValue):
            self._results[name] = target
        else:
            self._results.pop(name, None)

    def _borrow(
        self, device_type: str, device_id: int, element_type: Any, shape: Any, address: int
    ) -> OrtValue:
        require(hasattr(address, "__index__"), "'buffer_ptr'", "an int", address)
        runtime, dtype = self._session._runtime, _dtypes.from_element_type(element_type)
        device = find_device(runtime, device_type, device_id)
        sizes = [operator.index(size) for size in listed(shape, "shape", "a list of ints")]
        if 0 in sizes:
            return OrtValue(Tensor.empty(dtype, sizes, device), runtime)
        options = self._session.get_provider_options().values()
        if device_type != "cpu" and any("user_compute_stream" in own for own in options):
            advice = "bind OrtValue.from_dlpack(tensor), which is ordered by its stream"
            raise unsupported("a device's address with user_compute_stream", advice)
        like = Tensor.empty(dtype, [1], device)
        capsule = _pointers.at_address(operator.index(address), sizes, like)
        if address % max(_pointers.bits_of(dtype) // 8, 1) != 0:
            raise invalid(f"'buffer_ptr' is not aligned for {dtype}")
        return OrtValue(from_dlpack(capsule, runtime), runtime)

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise invalid("no output is bound: call bind_output first")
        session, runtime = self._session, self._session._runtime
        targets = [self._outputs.get(port.name) for port in session.get_outputs()]
        given = [t._shared_with(runtime) if isinstance(t, OrtValue) else None for t in targets]
        tensors = session._execute(self._inputs, run_options, given, keep_on_device=True)
        for name, target in self._outputs.items():
            place = session._places[name]
            if isinstance(target, Device):
                self._results[name] = OrtValue(tensors[place].to(target), runtime)
            elif given[place] is None:
                target.update_inplace(OrtValue(tensors[place], runtime))
