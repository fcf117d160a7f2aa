"""Outputs that stand for strings or maps, in the form that ONNX Runtime gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backplane import Model


class Strings:
    """The tensor has a position in the labels for each string."""

    type = "tensor(string)"

    def __init__(self, labels: Sequence[str | int]) -> None:
        self._labels = np.array(labels, dtype=object)

    def __call__(self, positions: NDArray[Any]) -> NDArray[Any]:
        return self._labels[positions.ravel()].reshape(positions.shape)


class Maps:
    """The tensor has a row for each map, and a column for each label."""

    def __init__(self, labels: Sequence[str | int]) -> None:
        key = "string" if labels and isinstance(labels[0], str) else "int64"
        self.type = f"seq(map({key},tensor(float)))"
        columns: dict[Any, int] = {label: column for column, label in enumerate(labels)}
        self._keys = sorted(columns)
        self._columns = np.array([columns[key] for key in self._keys], np.intp)

    def __call__(self, rows: NDArray[Any]) -> list[dict[Any, float]]:
        keys = self._keys
        return [dict(zip(keys, row, strict=True)) for row in rows.take(self._columns, 1).tolist()]


def decoders(model: Model) -> dict[str, Strings | Maps]:
    """By name, for the outputs that have labels."""
    labels = model.labels
    return {
        port.name: (Maps if port.dtype == "f32" else Strings)(labels[port.name])
        for port in model.outputs
        if port.name in labels
    }
