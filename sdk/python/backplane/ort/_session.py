"""InferenceSession, and its descriptions of a model."""

import functools
import json
import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backplane import Device, Error, Model, Port, Program, Tensor
from backplane.ort import _dtypes, _errors, _labels, _providers
from backplane.ort._binding import IOBinding
from backplane.ort._errors import invalid, listed, require
from backplane.ort._options import RunOptions, SessionOptions
from backplane.ort._profile import Profile
from backplane.ort._providers import Provider, Settings
from backplane.ort._values import OrtValue

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as ONNX Runtime describes it."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since callers write their sizes into it."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _describe(port: Port, fixed: Mapping[Any, int]) -> NodeArg:
    shape = tuple(fixed.get(size, size) for size in port.shape or ())
    return NodeArg(port.name, _dtypes.type_name(port.dtype), shape)


def _checked_options(given: Any) -> SessionOptions:
    if given is None:
        return SessionOptions()
    if not isinstance(given, SessionOptions):
        # Such as the real package's, whose methods' effects cannot be read back.
        fits = hasattr(given, "intra_op_num_threads")
        require(fits, "'sess_options'", "a SessionOptions or None", given)
        threads, given = given.intra_op_num_threads, SessionOptions()
        given.intra_op_num_threads = threads
    count = given.intra_op_num_threads
    require(hasattr(count, "__index__"), "sess_options.intra_op_num_threads", "an int", count)
    if path := given.optimized_model_filepath:
        warnings.warn(f"Backplane writes no optimised model, so {path} is not made", stacklevel=3)
    return given


def _load(source: str | bytes, options: SessionOptions) -> Model:
    try:
        if isinstance(source, bytes):
            return Model.parse(source, options._entries.get(_DATA_FOLDER))
        return Model.load(source)
    except Error as error:
        raise _errors.translated(error, _errors.LOADING) from None


class InferenceSession:
    """A model ready to run. `providers` takes ONNX Runtime's names, and Backplane's devices."""

    #: The Backplane program, whose `plan()` says where each node runs.
    program: Program

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: Any,
    ) -> None:
        is_model = isinstance(path_or_bytes, str | bytes | os.PathLike)
        require(is_model, "'path_or_bytes'", "a path or bytes", path_or_bytes)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        settings = _providers.settings(providers, provider_options)
        options = _checked_options(sess_options)
        # Libraries read these, and `_providers` and `_provider_options`, by ONNX Runtime's names.
        self._model_path = None if isinstance(source, bytes) else source
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = options

        self._runtime = _providers.runtime(max(operator.index(options.intra_op_num_threads), 0))
        self._parsed = model = _load(source, options)
        named = {size for port in model.inputs for size in port.shape or ()}
        self._fixed = {name: size for name, size in options._dimensions.items() if name in named}
        self._inputs = {port.name: _describe(port, self._fixed) for port in model.inputs}
        self._defaults = {port.name: _describe(port, self._fixed) for port in model.optional_inputs}
        self._decoders = _labels.decoders(model)
        self._outputs = [self._describe_output(port) for port in model.outputs]
        self._places = {output.name: index for index, output in enumerate(self._outputs)}
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._devices: str | None = None
        self._compile(settings or options._providers)

    def _describe_output(self, port: Port) -> NodeArg:
        tensor, decoder = _describe(port, self._fixed), self._decoders.get(port.name)
        if decoder is None:
            return tensor
        shape = () if isinstance(decoder, _labels.Maps) else tensor._shape
        return NodeArg(port.name, decoder.type, shape)

    def _compile(self, settings: Settings) -> None:
        devices = _providers.device_list(self._runtime, settings)
        if devices != self._devices:
            options = {f"dim.{name}": size for name, size in self._fixed.items()}
            try:
                self.program = self._runtime.compile(self._parsed, devices, options)
            except Error as error:
                raise _errors.translated(error, _errors.COMPILING) from None
            self._devices = devices
            self._used: list[str] = []
        self._settings = {name: dict(own) for name, own in settings}

    @property
    def _providers(self) -> list[str]:
        return self.get_providers()

    @property
    def _provider_options(self) -> dict[str, dict[str, str]]:
        return self.get_provider_options()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs.values())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and so need not be fed."""
        return list(self._defaults.values())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        info = self._parsed.info
        return ModelMetadata(
            producer_name=info.producer,
            graph_name=info.graph_name,
            domain=info.domain,
            description=info.description,
            graph_description=info.graph_description,
            version=info.version,
            custom_metadata_map=dict(info.properties),
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Those that run some node, and then the CPU's."""
        if not self._used:
            nodes = json.loads(self.program.plan().report("json"))["nodes"]
            devices = [node["device"] for node in nodes if ":" in node["device"]]
            self._used = _providers.providers_of([*devices, "cpu"])
        return list(self._used)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """What each of `get_providers()` was given, as text."""
        return {
            name: {str(key): str(value) for key, value in self._settings.get(name, {}).items()}
            for name in self.get_providers()
        }

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Compiles the model again if the devices change."""
        self._compile(_providers.settings(providers, provider_options))

    def disable_fallback(self) -> None:
        """Nothing to do: a failed run is never tried again with other providers."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Writes the runs so far as a Chrome trace, and returns its path: empty if not enabled."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Arrays, but for ZipMap's list of dicts."""
        names = [] if output_names is None else self._output_names(output_names)
        arrays = list(map(Tensor.numpy, self._fetch(names, input_feed, run_options)))
        if not self._decoders:
            return arrays
        decoders = map(self._decoders.get, names or [output.name for output in self._outputs])
        return [f(array) if f else array for f, array in zip(decoders, arrays, strict=True)]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._output_names(output_names)
        self._require_tensors(names or self._places)
        return list(map(OrtValue, self._fetch(names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, message)` from a thread. Success has no message."""
        require(callable(callback), "'callback'", "callable", callback)
        names, inputs = self._output_names(output_names), self._arrays(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(names, inputs, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work, name="backplane.ort.run_async").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        require(isinstance(iobinding, IOBinding), "'iobinding'", "an IOBinding", iobinding)
        if iobinding._session is not self:
            raise invalid("'iobinding' belongs to another session")
        iobinding._run(run_options)

    def _require_tensors(self, names: Iterable[str]) -> None:
        for name in filter(self._decoders.__contains__, names):
            what = f"an OrtValue of strings or maps, which output {name!r} needs"
            raise _errors.unsupported(what, "fetch it with run()")

    def _fetch(
        self, names: Sequence[str], feed: Mapping[str, Any], run_options: RunOptions | None
    ) -> list[Tensor]:
        outputs = self._execute(feed, run_options)
        return [outputs[self._places[name]] for name in names] if names else outputs

    def _execute(
        self,
        feed: Mapping[str, Any],
        run_options: RunOptions | None,
        outputs: Sequence[Any] | None = None,
        keep_on_device: bool = False,
    ) -> list[Tensor]:
        """Every output, in the model's order."""
        inputs = self._arrays(feed)
        is_options = run_options is None or isinstance(run_options, RunOptions)
        require(is_options, "'run_options'", "a RunOptions or None", run_options)
        cancel = run_options._cancel if run_options else None
        profile = self._profile
        run: Any = functools.partial(profile.run, self.program) if profile else self.program.run
        try:
            return list(run(inputs, outputs=outputs, keep_on_device=keep_on_device, cancel=cancel))
        except Error as error:
            raise _errors.translated(error, _errors.RUNNING) from None

    def _check_input(self, name: str) -> None:
        if name not in self._inputs and name not in self._defaults:
            known = ", ".join(map(repr, self._inputs))
            raise invalid(f"the model has no input {name!r}. It has {known}")

    def _output_names(self, given: Sequence[str] | None) -> list[str]:
        names = listed(given, "output_names", "a list of names or None")
        for name in names:
            require(isinstance(name, str), "each of 'output_names'", "a str", name)
            if name not in self._places:
                known = ", ".join(map(repr, self._places))
                raise invalid(f"'output_names': the model has no output {name!r}. It has {known}")
        return names

    def _arrays(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        require(hasattr(feed, "items"), "'input_feed'", "a mapping of names to arrays", feed)
        # The checks would be a tenth of a small model's run, so a plain array skips them.
        return {
            name: value
            if type(value) is np.ndarray and type(name) is str and value.flags.writeable
            else self._array(name, value)
            for name, value in feed.items()
        }

    def _array(self, name: str, value: Any) -> Any:
        """Lists and numbers take the input's dtype. Arrays keep their own."""
        require(isinstance(name, str), "each key of 'input_feed'", "a str", name)
        if isinstance(value, OrtValue):
            return value._shared_with(self._runtime) or value._tensor.to(Device())
        if hasattr(value, "__dlpack__"):
            return value
        place, expected = f"input_feed[{name!r}]", "an array, a number or a list of numbers"
        require(value is not None and not isinstance(value, str | bytes), place, expected, value)
        port = self._inputs.get(name) or self._defaults.get(name)
        dtype = None
        if port is not None and not isinstance(value, np.generic):
            dtype = _dtypes.numpy_name(port.type)
        try:
            return np.asarray(value, dtype=dtype)
        except TypeError as error:
            raise TypeError(f"{place} must be {expected}: {error}") from None
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{place} must be {expected}: {error}") from None
