"""ONNX Runtime's common calls, on Backplane: `import backplane.ort as ort`."""

import functools
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backplane import Cancel, Error, Model, Port, Program, Runtime, Status

_PLUGINS = {"CUDAExecutionProvider": "cuda", "CPUExecutionProvider": "cpu"}
_PROVIDERS = {plugin: provider for provider, plugin in _PLUGINS.items()} | {
    "reference": "CPUExecutionProvider"
}
_TYPES = {"f32": "float", "f64": "double", "f16": "float16", "bf16": "bfloat16", "bool": "bool"}
_KINDS = {"f": "float", "i": "int", "u": "uint"}

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(IntEnum):
    """Accepted for compatibility. Backplane always applies all its rewrites."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. Other attributes may be set, and are ignored."""

    intra_op_num_threads = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Ignored: the keys tune ONNX Runtime's own internals."""


class RunOptions:
    """Setting `terminate` cancels the runs that were given these options."""

    def __init__(self) -> None:
        self._cancel = Cancel()
        self._terminate = False

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        (self._cancel.set if value else self._cancel.clear)()


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as ONNX Runtime describes it."""

    name: str
    type: str
    shape: list[int | str | None]


@functools.cache
def _runtime(threads: int) -> Runtime:
    """Sessions with the same number of threads share one pool."""
    return Runtime({"threads": threads} if threads > 0 else None)


def _describe(port: Port) -> NodeArg:
    kind = _TYPES.get(port.dtype) or _KINDS.get(port.dtype[0], "") + port.dtype[1:]
    return NodeArg(port.name, f"tensor({kind})", list(port.shape or ()))


def _device_list(runtime: Runtime, providers: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    """As in ONNX Runtime, a provider that is not there is passed over with a warning."""
    devices = []
    for provider, settings in providers:
        name = _PLUGINS.get(provider, provider)
        name += f":{settings['device_id']}" if "device_id" in settings else ""
        try:
            devices.append(runtime.device(name).name)
        except Error as error:
            warnings.warn(f"{provider} is not available: {error}", stacklevel=3)
    return ",".join(devices) or "cpu,reference"


def get_available_providers() -> list[str]:
    """ONNX Runtime's name for each plugin with a device, or else the plugin's own."""
    plugins = [device.name.split(":")[0] for device in _runtime(0).devices()]
    names = dict.fromkeys(_PROVIDERS.get(plugin, plugin) for plugin in plugins)
    return sorted(names, key=lambda name: name == "CPUExecutionProvider")


class InferenceSession:
    """A model ready to run. `providers` takes ONNX Runtime's names, and Backplane's devices."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        runtime = _runtime(sess_options.intra_op_num_threads if sess_options else 0)
        listed = [(item, {}) if isinstance(item, str) else item for item in providers or ()]
        if provider_options is not None:
            listed = [(name, own) for (name, _), own in zip(listed, provider_options, strict=True)]
        model = (
            Model.parse(path_or_bytes)
            if isinstance(path_or_bytes, bytes)
            else Model.load(path_or_bytes)
        )
        #: The Backplane program, whose `plan()` says where each node runs.
        self.program: Program = runtime.compile(
            model, _device_list(runtime, listed) if listed else ""
        )
        self._inputs = {port.name: _describe(port) for port in model.inputs}
        self._outputs = [_describe(port) for port in model.outputs]
        self._places = {output.name: index for index, output in enumerate(self._outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        """Those that run some node, and then the CPU's."""
        nodes = json.loads(self.program.plan().report("json"))["nodes"]
        plugins = [node["device"].split(":")[0] for node in nodes if ":" in node["device"]]
        names = dict.fromkeys(_PROVIDERS.get(plugin, plugin) for plugin in [*plugins, "cpu"])
        return sorted(names, key=lambda name: name == "CPUExecutionProvider")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        for name in output_names or ():
            if name not in self._places:
                known = ", ".join(map(repr, self._places))
                raise Error(f"the model has no output {name!r}. It has {known}", Status.INVALID)
        inputs = {name: self._array(name, value) for name, value in input_feed.items()}
        outputs = self.program.run(inputs, cancel=run_options._cancel if run_options else None)
        wanted = [outputs[self._places[name]] for name in output_names] if output_names else outputs
        return [output.numpy() for output in wanted]

    def _array(self, name: str, value: Any) -> Any:
        """Lists and numbers take the input's dtype. Arrays keep their own."""
        if hasattr(value, "__dlpack__"):
            return value
        if isinstance(value, np.generic) or name not in self._inputs:
            return np.asarray(value)
        kind = self._inputs[name].type.removeprefix("tensor(").removesuffix(")")
        return np.asarray(value, dtype="float32" if kind == "float" else kind)
