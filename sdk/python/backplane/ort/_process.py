"""ONNX Runtime's version and process-wide settings."""

import backplane
from backplane.ort._errors import unsupported

#: The release whose API this follows. Libraries compare it with the oldest that they accept.
__version__ = "1.32.0"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Backplane {backplane.__version__}, with the API of ONNX Runtime {__version__}"


def set_seed(seed: int) -> None:
    raise unsupported("set_seed", "give the random ops a 'seed' attribute in the model")


def _ignored(*args: object, **kwargs: object) -> None:
    """Accepted and ignored: it only tunes ONNX Runtime's own internals."""


create_and_register_allocator = create_and_register_allocator_v2 = _ignored
disable_telemetry_events = enable_telemetry_events = _ignored
set_default_logger_severity = set_default_logger_verbosity = _ignored
set_global_thread_pool_sizes = preload_dlls = _ignored
