"""What the tests of isolated plugins share."""

import ctypes
import os
import signal
from pathlib import Path

import backplane

from support import model_text
from support.build import BUILD

UNRULY = BUILD / "tests/core/isolate/libunruly_plugin.so"
#: The unruly plugin misbehaves in the run of the node `y`.
NEGATIONS = "(float[N] x) => (z) { a = Neg(x) b = Sin(a) c = Neg(b) y = Neg(c) z = Neg(y) }"
_LIBC = ctypes.CDLL(None)
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


def model(graph: str = NEGATIONS) -> backplane.Model:
    return backplane.Model.parse(model_text.parse(graph).SerializeToString())


def _is_child(pid: int, parent: int | None) -> bool:
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
    except OSError:
        return False
    return head.endswith("(backplane-isola") and int(tail.split()[1]) == (parent or os.getpid())


def children(parent: int | None = None) -> set[int]:
    """The plugins' processes that this one, or `parent`, has started, with those not yet reaped."""
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return {pid for pid in pids if _is_child(pid, parent)}


def handle_of(pid: int, parent: int | None = None) -> int | None:
    """A pidfd, which no later process of that number can take over. None unless it is a child."""
    handle = int(_LIBC.syscall(_PIDFD_OPEN, pid, 0))
    if handle >= 0 and _is_child(pid, parent):
        return handle
    if handle >= 0:
        os.close(handle)
    return None


def kill_child(pid: int) -> None:
    if (handle := handle_of(pid)) is not None:
        _LIBC.syscall(_PIDFD_SEND_SIGNAL, handle, int(signal.SIGKILL), None, 0)
        os.close(handle)


def maps(pid: int | str = "self") -> str:
    return Path(f"/proc/{pid}/maps").read_text()


def held() -> tuple[set[int], int, int]:
    """This process's children, descriptors and shared mappings."""
    return children(), len(os.listdir("/proc/self/fd")), maps().count("memfd:backplane")
