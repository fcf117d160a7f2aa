"""ONNX Runtime's common calls, on Backplane: `import backplane.ort as ort`."""

import functools
import json
import operator
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backplane import Cancel, Error, Model, Port, Program, Runtime, Status
from backplane._errors import InvalidError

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


def _require(holds: bool, name: str, expected: str, value: object) -> None:
    if not holds:
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def _listed(items: Any, name: str, expected: str) -> list[Any]:
    """None is an empty list."""
    if items is None:
        return []
    is_list = isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping)
    _require(is_list, f"'{name}'", expected, items)
    return list(items)


def _threads(options: SessionOptions | None) -> int:
    if options is None:
        return 0
    count: Any = getattr(options, "intra_op_num_threads", None)
    _require(count is not None, "'sess_options'", "a SessionOptions or None", options)
    _require(hasattr(count, "__index__"), "sess_options.intra_op_num_threads", "an int", count)
    return max(operator.index(count), 0)


def _settings(providers: Any, provider_options: Any) -> list[tuple[str, Mapping[str, Any]]]:
    """Each provider's name, with its options."""
    listed = []
    for index, item in enumerate(_listed(providers, "providers", "a list of providers")):
        pair: Any = (item, {}) if isinstance(item, str) else item
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        fits = is_pair and isinstance(pair[0], str) and isinstance(pair[1], Mapping)
        _require(fits, f"providers[{index}]", "a name, or a name and a mapping", item)
        listed.append((pair[0], pair[1]))
    if provider_options is None:
        return listed
    options = _listed(provider_options, "provider_options", "a list of mappings")
    for index, own in enumerate(options):
        _require(isinstance(own, Mapping), f"provider_options[{index}]", "a mapping", own)
    if len(options) != len(listed):
        raise ValueError(
            f"'provider_options' has {len(options)} items, but 'providers' has {len(listed)}"
        )
    return [(name, own) for (name, _), own in zip(listed, options, strict=True)]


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
        is_model = isinstance(path_or_bytes, str | bytes | os.PathLike)
        _require(is_model, "'path_or_bytes'", "a path or bytes", path_or_bytes)
        listed = _settings(providers, provider_options)
        runtime = _runtime(_threads(sess_options))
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
        self._defaults = {port.name: _describe(port) for port in model.optional_inputs}
        self._outputs = [_describe(port) for port in model.outputs]
        self._places = {output.name: index for index, output in enumerate(self._outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs.values())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and so need not be fed."""
        return list(self._defaults.values())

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
        names = [] if output_names is None else self._output_names(output_names)
        is_mapping = hasattr(input_feed, "items")
        _require(is_mapping, "'input_feed'", "a mapping of names to arrays", input_feed)
        is_options = run_options is None or isinstance(run_options, RunOptions)
        _require(is_options, "'run_options'", "a RunOptions or None", run_options)
        inputs = {name: self._array(name, value) for name, value in input_feed.items()}
        outputs = self.program.run(inputs, cancel=run_options._cancel if run_options else None)
        wanted = [outputs[self._places[name]] for name in names] if names else outputs
        return [output.numpy() for output in wanted]

    def _output_names(self, given: Sequence[str]) -> list[str]:
        names = _listed(given, "output_names", "a list of names or None")
        for name in names:
            _require(isinstance(name, str), "each of 'output_names'", "a str", name)
            if name not in self._places:
                known = ", ".join(map(repr, self._places))
                message = f"'output_names': the model has no output {name!r}. It has {known}"
                raise InvalidError(message, Status.INVALID)
        return names

    def _array(self, name: str, value: Any) -> Any:
        """Lists and numbers take the input's dtype. Arrays keep their own."""
        _require(isinstance(name, str), "each key of 'input_feed'", "a str", name)
        if hasattr(value, "__dlpack__"):
            return value
        place, expected = f"input_feed[{name!r}]", "an array, a number or a list of numbers"
        _require(value is not None and not isinstance(value, str | bytes), place, expected, value)
        port = self._inputs.get(name) or self._defaults.get(name)
        kind = None
        if port is not None and not isinstance(value, np.generic):
            kind = port.type.removeprefix("tensor(").removesuffix(")")
        try:
            return np.asarray(value, dtype="float32" if kind == "float" else kind)
        except TypeError as error:
            raise TypeError(f"{place} must be {expected}: {error}") from None
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{place} must be {expected}: {error}") from None
