"""Keeps a part's programs true to the weights that PyTorch passes with each call.

Models of one class share a graph, and their weights are among its inputs. A program takes them as
constants, which it folds and packs, so each model needs its own, and a new one after a change.
"""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from backplane import Program
from backplane.pytorch._sizes import memory_order

#: Not every write moves a tensor's version counter, so each call also compares some of its bytes:
#: all of them up to this size, and otherwise so many elements, evenly spread.
_COMPARED_WHOLE = 16384
_SAMPLES = 32
#: A program that was replaced within so many calls was not worth building.
_SHORT_LIFE = 4
#: A weight that ended so many of those is fed as an input instead.
_STRIKES = 2
#: The calls after which such weights are tried as constants again. It doubles each time.
_FIRST_RETRY = 64

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Watch:
    """Tells whether a tensor is still what it was."""

    def __init__(self, tensor: torch.Tensor, on_release: Callable[[Any], None]) -> None:
        self.tensor = weakref.ref(tensor, on_release)
        self.bytes = tensor.numel() * tensor.element_size()
        self._address = tensor.data_ptr()
        self._version = None if tensor.is_inference() else tensor._version
        bits = tensor.detach().view(_INTEGERS[tensor.element_size()])
        if (order := memory_order(bits)) is not None:
            bits = bits.permute(order).view(-1)
        self._window = np.from_dlpack(bits)
        if self.bytes > _COMPARED_WHOLE:
            # An odd step does not stay in one column of the usual matrices.
            steps = [max(1, size // _SAMPLES) | 1 for size in bits.shape]
            self._window = self._window[tuple(slice(None, None, step) for step in steps)]
        self._seen = self._window.tobytes()

    def holds(self, tensor: torch.Tensor) -> bool:
        same = self.tensor() is tensor
        # The address comes first: if it has moved, the window may be on freed memory.
        return (
            same
            and tensor.data_ptr() == self._address
            and (self._version is None or tensor._version == self._version)
            and self._window.tobytes() == self._seen
        )


class _Entry:
    def __init__(self, program: Program, watches: dict[int, _Watch]) -> None:
        self.program = program
        #: By position among the part's inputs.
        self.watches = watches
        self.calls = 0

    def changed(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        return [i for i, watch in self.watches.items() if not watch.holds(tensors[i])]

    def is_mostly(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether these are the same model's weights, with at most the smaller half replaced."""
        same = sum(each.bytes for i, each in self.watches.items() if each.tensor() is tensors[i])
        return 2 * same >= sum(each.bytes for each in self.watches.values())


class Programs:
    """The programs of one part. Each lives no longer than its weights."""

    def __init__(
        self, build: Callable[[dict[int, torch.Tensor]], Program], is_weight: list[bool]
    ) -> None:
        self._build, self._is_weight = build, is_weight
        # Reentrant, as a weight may be collected while it is held.
        self._lock = threading.RLock()
        self._entries: dict[tuple[int, ...], _Entry] = {}
        self._strikes: Counter[int] = Counter()
        self._constant: list[int] = []
        self._fed: list[int] = []
        self._calls, self._retry = 0, _FIRST_RETRY
        self._choose_constants()

    def find(self, tensors: Sequence[torch.Tensor]) -> tuple[Program, list[int]]:
        """The program for a call's inputs, and the positions of those that it must be fed."""
        with self._lock:
            self._calls += 1
            if self._calls == self._retry:
                self._retry *= 2
                self._strikes.clear()
                self._choose_constants()
            entry = self._entries.get(self._key(tensors))
            if entry is None or entry.changed(tensors):
                entry = self._replace(tensors)
            entry.calls += 1
            return entry.program, self._fed

    def _key(self, tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
        return tuple([id(tensors[i]) for i in self._constant])

    def _choose_constants(self) -> None:
        steady = [
            weight and self._strikes[i] < _STRIKES for i, weight in enumerate(self._is_weight)
        ]
        constant = [i for i, each in enumerate(steady) if each]
        if constant != self._constant:
            self._entries.clear()
        self._constant, self._fed = constant, [i for i, each in enumerate(steady) if not each]

    def _retire(self, key: tuple[int, ...], culprits: list[int]) -> None:
        entry = self._entries.pop(key, None)
        if entry and entry.calls < _SHORT_LIFE:
            self._strikes.update(culprits)

    def _replace(self, tensors: Sequence[torch.Tensor]) -> _Entry:
        for old_key, old in self._entries.copy().items():
            if old.is_mostly(tensors):
                self._retire(old_key, old.changed(tensors))
        self._choose_constants()
        key, owner = self._key(tensors), weakref.ref(self)

        def watch(position: int) -> _Watch:
            def on_release(_: Any) -> None:
                if programs := owner():
                    with programs._lock:
                        programs._retire(key, [position])

            return _Watch(tensors[position], on_release)

        watches = {i: watch(i) for i in self._constant}
        entry = _Entry(self._build({i: tensors[i] for i in self._constant}), watches)
        self._entries[key] = entry
        return entry
