from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, overload

from numpy.typing import NDArray

__version__: str

class _Array(Protocol):
    """A Tensor, a NumPy array, a PyTorch tensor: anything with DLPack. It is not copied."""

    def __dlpack__(self) -> Any: ...

_Path: TypeAlias = str | PathLike[str]
_Options: TypeAlias = Mapping[str, str | int | bool | PathLike[str]]

def from_dlpack(value: _Array, runtime: Runtime | None = None) -> Tensor:
    """Share another library's array. One outside host memory needs the runtime."""

class MemoryUsage:
    """A device's memory in bytes. `in_use` and `peak` count this runtime's."""

    @property
    def total(self) -> int: ...
    @property
    def free(self) -> int: ...
    @property
    def in_use(self) -> int: ...
    @property
    def peak(self) -> int: ...

class Device:
    """A device of a runtime's view. `Device()` is host memory."""

    @property
    def name(self) -> str: ...
    @property
    def id(self) -> str: ...
    @property
    def description(self) -> str: ...
    def memory(self) -> MemoryUsage:
        """Open the device, and read its figures."""

class Tensor:
    """A dense row-major array on one device. Dtypes are spelled "f32", "i64" and so on."""

    @staticmethod
    def empty(dtype: str, shape: Sequence[int], device: Device | None = None) -> Tensor: ...
    @staticmethod
    def load(path: _Path) -> Tensor:
        """Read a .npy or .pb file."""
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def device(self) -> str: ...
    def to(self, device: Device) -> Tensor:
        """A copy on the device, or the same memory if it is already there."""
    def copy_from(self, source: _Array) -> None: ...
    def wait(self) -> None:
        """Wait for queued work on the tensor."""
    def save(self, path: _Path) -> None:
        """Write a .npy file, or a TensorProto if the path ends in ".pb"."""
    def numpy(self) -> NDArray[Any]:
        """The same memory, or a copy if the tensor is not on the host."""
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class RaggedTensor:
    """Rows of different lengths on one device. Row i is values[offsets[i] : offsets[i + 1]]."""

    def __init__(self, values: _Array, offsets: _Array) -> None: ...
    @staticmethod
    def from_padded(padded: _Array, lengths: _Array) -> RaggedTensor: ...
    def to_padded(self, fill: _Array | None = None) -> tuple[Tensor, Tensor]:
        """The padded rows and their lengths. `fill` has one element; None means zero."""
    def to(self, device: Device) -> RaggedTensor: ...
    @property
    def values(self) -> Tensor: ...
    @property
    def offsets(self) -> Tensor: ...

class Port:
    """An input or output of a model."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """A dimension that may vary is its name, or None."""

class ModelInfo:
    """What a model's file says of itself. Text that it lacks is empty."""

    @property
    def producer(self) -> str: ...
    @property
    def producer_version(self) -> str: ...
    @property
    def domain(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def graph_name(self) -> str: ...
    @property
    def graph_description(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def properties(self) -> dict[str, str]: ...

class Model:
    """A parsed ONNX file."""

    @staticmethod
    def load(path: _Path, options: _Options | None = None) -> Model: ...
    @staticmethod
    def parse(data: bytes, folder: _Path | None = None, options: _Options | None = None) -> Model:
        """External data is looked for under `folder`."""
    def select(self, names: Sequence[str]) -> Model:
        """The same model with these values as its outputs."""
    @property
    def info(self) -> ModelInfo: ...
    @property
    def labels(self) -> dict[str, list[str | int]]:
        """By output, the labels that an i64 one indexes, or that name an f32 one's columns."""
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def optional_inputs(self) -> list[Port]:
        """The inputs that have a default, which a run may replace."""
    @property
    def outputs(self) -> list[Port]: ...

class Builder:
    """Builds a model in memory. Values go by name, as in an ONNX file."""

    def __init__(self, opset: int) -> None: ...
    def add_input(
        self, name: str, dtype: str | None, shape: Sequence[int | str | None] | None
    ) -> None:
        """A dimension is a size, a name, or None. Only a body's input may have no dtype."""
    def add_output(
        self, name: str, dtype: str | None = None, shape: Sequence[int | str | None] | None = None
    ) -> None: ...
    def add_constant(self, name: str, array: _Array) -> None:
        """Shares the array, which must not change while the model or its programs live."""
    def add_node(
        self,
        op: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        """`op` may be "domain::Op". An operand "" is left out. A body is another Builder."""
    def finish(self) -> Model: ...

class PlanNode:
    """A node of the model, as the plan's JSON has it. A field that does not apply is empty."""

    @property
    def name(self) -> str: ...
    @property
    def op(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def how(self) -> str: ...
    @property
    def reason(self) -> str: ...
    @property
    def fused_into(self) -> str: ...
    @property
    def ran_as(self) -> str: ...

class Plan:
    """Where each node runs, and why. Printing it gives the summary."""

    def report(self, format: Literal["summary", "nodes", "json", "dot"] = "summary") -> str: ...
    @property
    def nodes(self) -> list[PlanNode]: ...

class Cancel:
    """A flag that stops the runs that were given it. Any thread may set it."""

    def set(self) -> None: ...
    def clear(self) -> None: ...

class Profile:
    """The time of some traced runs, by kernel. Printing it gives the summary."""

    def add(self, more: Profile) -> None:
        """Add the runs of another profile."""
    def report(
        self, format: Literal["summary", "nodes", "json"] = "summary", *, untraced_ms: float = 0
    ) -> str:
        """A mean run. With the time of an untraced one, the cost of tracing is taken off."""
    @property
    def multiply_adds(self) -> float:
        """In the products and convolutions of a mean run."""

class Program:
    """A model made ready to run. Threads may share it; a run releases the GIL."""

    def run(
        self,
        inputs: Mapping[str, _Array],
        *,
        outputs: Sequence[_Array | None] | None = None,
        keep_on_device: bool = False,
        wait: bool = True,
        cancel: Cancel | None = None,
        deadline: float | None = None,
        priority: Literal["low", "normal", "high"] = "normal",
    ) -> list[Tensor]:
        """The outputs in the model's order. Those given in `outputs` are filled.

        `deadline` is a time on the clock of time.monotonic().
        """
    def plan(self) -> Plan: ...
    @property
    def model(self) -> Model: ...

class Context:
    """One thread's arena, queues and carried state."""

    def __init__(self, program: Program) -> None: ...
    def run(
        self,
        inputs: Mapping[str, _Array],
        *,
        outputs: Sequence[_Array | None] | None = None,
        keep_on_device: bool = False,
        wait: bool = True,
        cancel: Cancel | None = None,
        deadline: float | None = None,
        priority: Literal["low", "normal", "high"] = "normal",
        trace: bool = False,
    ) -> list[Tensor | Any]:
        """As Program.run. A carried output is None."""
    def carry(self, output: str, input: str) -> None:
        """Keep an output as that input of the next run: a KV cache."""
    def bind(self, input: str, tensor: _Array | None) -> None:
        """Keep a copy of the tensor for the runs that leave the input out. None unbinds it."""
    def state(self, input: str) -> Tensor:
        """A copy of what is carried to the input."""
    def truncate(self, length: int, *, axis: int = -2, inputs: Sequence[str] | None = None) -> None:
        """Cut these carried inputs, or all of them, back to a length."""
    def reorder(
        self,
        indices: Sequence[int] | NDArray[Any],
        *,
        axis: int = 0,
        inputs: Sequence[str] | None = None,
    ) -> None:
        """Row i of these carried inputs, or of all of them, becomes what row indices[i] was."""
    def copy_state(self, source: Context) -> None:
        """Carry and bind what another context of the program does, with a copy of its state."""
    def use_stream(self, device: Device, stream: int) -> None:
        """Put this context's work for the device on the application's own stream."""
    def trace(self) -> str:
        """The latest run with `trace=True`, as Chrome trace JSON."""
    def profile(self) -> Profile:
        """The same run, by kernel."""

class Runtime:
    """Plugins, devices, options and one thread pool."""

    def __init__(
        self, options: _Options | None = None, log: Callable[[int, str], object] | None = None
    ) -> None:
        """`log` gets the logging module's levels, so a Logger's `log` method fits."""
    def devices(self, plugin: str = "") -> list[Device]: ...
    def device(self, name: str) -> Device: ...
    def report(self, format: Literal["summary", "json"] = "summary", open: bool = False) -> str:
        """The device view and each plugin's state. `open` adds free memory."""
    def ops(self, device: str, format: Literal["summary", "json"] = "summary") -> str:
        """A device's op table; as JSON, a target file."""
    def supports(self, device: str, op: str, dtypes: Sequence[str]) -> bool: ...
    def trim(self) -> None:
        """Free idle memory."""
    def plan(
        self, model: Model | _Path, options: _Options | None = None, target: _Path | None = None
    ) -> Plan:
        """Place a model without opening a device. `target` is a plugin or a target file."""
    def compile(
        self, model: Model | _Path, devices: str = "", options: _Options | None = None
    ) -> Program:
        """Make a model ready to run on a list of devices, such as "cuda,cpu"."""
    @overload
    def op(
        self,
        name: str,
        *inputs: _Array | RaggedTensor | None,
        outputs: None = None,
        **attributes: Any,
    ) -> Tensor:
        """Run one op where its inputs are."""
    @overload
    def op(
        self, name: str, *inputs: _Array | RaggedTensor | None, outputs: int, **attributes: Any
    ) -> list[Tensor]: ...
