"""SessionOptions and RunOptions. What only tunes is accepted; what changes results is refused."""

import operator
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from backplane import Cancel
from backplane.ort._errors import require, unsupported

#: The config entries that change what a model's file or tensors mean, and the value that works.
_ONLY_VALUES = {"session.load_model_format": "ONNX", "session.gqa_value_layout": "BNSH"}


class GraphOptimizationLevel(IntEnum):
    """Backplane always applies all its rewrites."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtArenaCfg:
    """An argument of `create_and_register_allocator`, which ignores it."""

    def __init__(self, *settings: object) -> None:
        self.settings = settings


class OrtMemoryInfo(OrtArenaCfg):
    """An argument of `create_and_register_allocator`, which ignores it."""


class _Options:
    """What both kinds of options have: log settings, which are ignored, and config entries."""

    logid = ""
    log_severity_level = -1
    log_verbosity_level = 0

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._entries[key]


class SessionOptions(_Options):
    """Attributes have ONNX Runtime's defaults. Any other may be set too, and is ignored."""

    intra_op_num_threads = 0
    enable_profiling = False
    profile_file_prefix = "onnxruntime_profile_"

    # These have no effect.
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    use_deterministic_compute = False
    use_per_session_threads = True
    optimized_model_filepath = ""

    def __init__(self) -> None:
        super().__init__()
        self._dimensions: dict[str, int] = {}
        self._providers: list[tuple[str, Mapping[str, Any]]] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value and value != _ONLY_VALUES.get(key, value):
            raise unsupported(f"{key}={value}", f"only {_ONLY_VALUES[key]} works")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the input dimensions of that name, as the option `dim.NAME` does."""
        require(isinstance(name, str), "'name'", "a str", name)
        require(hasattr(size, "__index__"), "'size'", "an int", size)
        self._dimensions[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Ignored: the dimension stays free, so it takes that size too."""

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        """For sessions that are given no `providers`."""
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_initializer(self, name: str, value: object) -> None:
        raise unsupported("add_initializer", f"make {name!r} an input of the model, and feed it")

    def add_external_initializers(self, *args: object) -> None:
        raise unsupported("weights given in memory", "keep them in files beside the model")

    add_external_initializers_from_files_in_memory = add_external_initializers

    def register_custom_ops_library(self, path: str) -> None:
        raise unsupported(f"the custom ops library {path!r}", "implement its ops in a plugin")


class RunOptions(_Options):
    """Setting `terminate` cancels the runs that were given these options."""

    only_execute_path_to_fetches = False

    def __init__(self) -> None:
        super().__init__()
        self._cancel = Cancel()
        self._terminate = False

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        (self._cancel.set if value else self._cancel.clear)()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: object) -> None:
        raise unsupported("LoRA adapters", "feed the adapter's weights as inputs")
