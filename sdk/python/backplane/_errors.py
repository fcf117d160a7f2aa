"""The exception that a failed call raises."""

import enum


class Status(enum.IntEnum):
    """The kind of a failure, with the numbers of the C API."""

    INVALID = 1
    UNSUPPORTED = 2
    OUT_OF_MEMORY = 3
    UNAVAILABLE = 4
    CANCELLED = 5
    FAILED = 6


class Error(RuntimeError):
    """A failed call. The message names the cause."""

    def __init__(self, message: str, status: int = Status.FAILED) -> None:
        super().__init__(message)
        self.status = Status(status)


class InvalidError(Error, ValueError):
    """An Error whose status is INVALID: an argument, the model or the data is wrong."""


class UnsharedError(InvalidError, BufferError):
    """An argument's own library would not share it by DLPack."""
