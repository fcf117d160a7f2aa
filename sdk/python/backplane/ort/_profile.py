"""A session's traced runs, in the form of ONNX Runtime's profile."""

import json
import threading
import time
from typing import Any

from backplane import Context, Program, Tensor
from backplane.ort._providers import provider_of

#: As in ONNX Runtime, later events are dropped.
_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._prefix = prefix
        self._events: list[dict[str, Any]] = []
        self._lock = threading.Lock()
        self._program: Program | None = None

    def run(self, program: Program, inputs: dict[str, Any], **arguments: Any) -> list[Tensor]:
        """Runs take turns, since a trace belongs to one context."""
        with self._lock:
            if program is not self._program:
                self._program, self._context = program, Context(program)
            start = time.time_ns()
            outputs = self._context.run(inputs, trace=True, **arguments)
            if len(self._events) < _MOST_EVENTS:
                self._record((start - self.start_ns) / 1000, (time.time_ns() - start) / 1000)
            return outputs

    def _record(self, start: float, duration: float) -> None:
        """Times are in microseconds."""
        whole = {"cat": "Session", "name": "model_run", "ph": "X", "pid": 1, "tid": 0, "args": {}}
        self._events.append(whole | {"ts": start, "dur": duration})
        for event in json.loads(self._context.trace())["traceEvents"]:
            if event.get("cat") == "node":
                own = event["args"]
                own.update(op_name=own["op"], provider=provider_of(own["device"]))
                event.update(
                    cat="Node", name=f"{event['name']}_kernel_time", ts=start + event["ts"]
                )
                self._events.append(event)

    def write(self) -> str:
        """Returns the file's name."""
        seconds, rest = divmod(self.start_ns, 10**9)
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(seconds))
        path = f"{self._prefix}_{stamp}_{rest:09}.json"
        with self._lock, open(path, "w") as file:
            json.dump(self._events, file)
        return path
