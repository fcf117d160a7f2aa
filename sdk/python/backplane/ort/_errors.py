"""ONNX Runtime's exception classes. Each is a `backplane.Error` too."""

from collections.abc import Iterable, Mapping
from typing import Any

from backplane._errors import Error, InvalidError, Status


class Fail(Error):
    """A failure that no other class describes, or a run that was terminated."""


class InvalidArgument(InvalidError):
    """An input, a name or an option is wrong."""


class InvalidProtobuf(InvalidError):
    """The file could not be read as an ONNX model."""


class InvalidGraph(InvalidError):
    """The model was read, but cannot be planned as it is written."""


class NoSuchFile(Error):
    """The model's file is missing."""


class NotImplemented(Error):
    """An op, a dtype or an option is not supported."""


class RuntimeException(Error):
    """A run failed in a kernel, or ran out of memory."""


#: Every class by its name. Backplane never raises the last ones, but programs name them.
CLASSES: dict[str, type[Error]] = {
    kind.__name__: kind
    for kind in (
        Fail,
        InvalidArgument,
        InvalidProtobuf,
        InvalidGraph,
        NoSuchFile,
        NotImplemented,
        RuntimeException,
    )
} | {
    name: type(name, (Error,), {})
    for name in (
        "DeviceReset",
        "EPFail",
        "EngineError",
        "ModelLoadCanceled",
        "ModelLoaded",
        "ModelRequiresCompilation",
        "NoModel",
        "NotFound",
    )
}

Classes = Mapping[Status, type[Error]]
LOADING: Classes = {Status.INVALID: InvalidProtobuf, Status.UNAVAILABLE: NoSuchFile}
COMPILING: Classes = {Status.INVALID: InvalidGraph}
RUNNING: Classes = {
    Status.INVALID: InvalidArgument,
    Status.OUT_OF_MEMORY: RuntimeException,
    Status.FAILED: RuntimeException,
}


def translated(error: Error, classes: Classes) -> Error:
    """The same message and status, in the class that ONNX Runtime raises at that stage."""
    default = NotImplemented if error.status == Status.UNSUPPORTED else Fail
    return classes.get(error.status, default)(str(error), error.status)


def invalid(message: str) -> Error:
    return InvalidArgument(message, Status.INVALID)


def unsupported(what: str, advice: str) -> Error:
    return NotImplemented(f"Backplane does not support {what}: {advice}", Status.UNSUPPORTED)


def require(holds: bool, name: str, expected: str, value: object) -> None:
    if not holds:
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def listed(items: Any, name: str, expected: str) -> list[Any]:
    """None is an empty list."""
    if items is None:
        return []
    is_list = isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping)
    require(is_list, f"'{name}'", expected, items)
    return list(items)
