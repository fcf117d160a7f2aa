"""ONNX Runtime's providers as Backplane's devices, and the runtimes that sessions share."""

import functools
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from backplane import Error, Runtime
from backplane.ort._errors import listed, require

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_PLUGINS = {CUDA: "cuda", CPU: "cpu"}
_PROVIDERS = {plugin: provider for provider, plugin in _PLUGINS.items()} | {
    "reference": CPU,
    "ml": CPU,
}

Provider = str | tuple[str, Mapping[str, Any]]
Settings = list[tuple[str, Mapping[str, Any]]]


@functools.cache
def _runtime(threads: int, environment: str) -> Runtime:
    return Runtime({"threads": threads} if threads > 0 else None)


def runtime(threads: int = 0) -> Runtime:
    """Sessions with the same number of threads and the same BACKPLANE_OPTIONS share one pool."""
    return _runtime(threads, os.environ.get("BACKPLANE_OPTIONS", ""))


def provider_of(device: str) -> str:
    """ONNX Runtime's name for the device's plugin, or else the plugin's own."""
    plugin = device.split(":")[0]
    return _PROVIDERS.get(plugin, plugin)


def providers_of(devices: Iterable[str]) -> list[str]:
    """Each once, with the CPU's last."""
    return sorted(dict.fromkeys(map(provider_of, devices)), key=lambda name: name == CPU)


def get_available_providers() -> list[str]:
    """ONNX Runtime's name for each plugin with a device, or else the plugin's own."""
    return providers_of(device.name for device in runtime().devices())


def get_all_providers() -> list[str]:
    return list(dict.fromkeys([CUDA, *get_available_providers()]))


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def settings(providers: Any, provider_options: Any) -> Settings:
    """Each provider's name, with its options."""
    pairs = []
    for index, item in enumerate(listed(providers, "providers", "a list of providers")):
        pair: Any = (item, {}) if isinstance(item, str) else item
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        fits = is_pair and isinstance(pair[0], str) and isinstance(pair[1], Mapping)
        require(fits, f"providers[{index}]", "a name, or a name and a mapping", item)
        pairs.append((pair[0], pair[1]))
    if providers is None or provider_options is None:
        return pairs
    options = listed(provider_options, "provider_options", "a list of mappings")
    for index, own in enumerate(options):
        require(isinstance(own, Mapping), f"provider_options[{index}]", "a mapping", own)
    if len(options) != len(pairs):
        raise ValueError(
            f"'provider_options' has {len(options)} items, but 'providers' has {len(pairs)}"
        )
    return [(name, own) for (name, _), own in zip(pairs, options, strict=True)]


def _environment_chooses() -> bool:
    """A library fixes its providers in its code, so after `install()` its user decides."""
    entries = os.environ.get("BACKPLANE_OPTIONS", "").split(";")
    names_device = any(entry.startswith("device=") for entry in entries)
    return names_device and hasattr(sys.modules.get("onnxruntime"), "__backplane__")


def device_list(runtime: Runtime, providers: Settings) -> str:
    """Empty leaves the choice to the runtime. A missing provider is passed over with a warning."""
    if not providers or _environment_chooses():
        return ""
    devices = []
    for provider, options in providers:
        name = _PLUGINS.get(provider, provider)
        if "device_id" in options and provider != CPU:
            name += f":{options['device_id']}"
        try:
            devices.append(runtime.device(name).name)
        except Error as error:
            warnings.warn(f"{provider} is not available: {error}", stacklevel=4)
    return ",".join(dict.fromkeys(devices)) or "cpu,reference"
