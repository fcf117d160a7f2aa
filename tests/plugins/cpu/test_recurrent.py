"""RNN, GRU and LSTM, against reference."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from plugins.cpu.case import Case
from support import library

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]
INPUTS, HIDDEN = 11, 37


def weights(c: Case, op: str, directions: int, constant: bool = True) -> list[str]:
    """Small, so that rounding errors do not grow from step to step."""
    width = GATES[op] * HIDDEN
    shapes = [(directions, width, INPUTS), (directions, width, HIDDEN), (directions, 2 * width)]
    return [(c.store if constant else c.feed)(c.data(s) / np.float32(10)) for s in shapes]


@pytest.mark.parametrize(("op", "attributes"), CELLS)
@pytest.mark.parametrize(("layout", "constant"), [(0, True), (1, True), (0, False)])
def test_long_sequences_of_unequal_length_run_both_ways(
    op: str, attributes: dict[str, Any], layout: int, constant: bool
) -> None:
    c = Case()
    steps, lengths = 101, [101, 0, 40]
    x = c.input(*((3, steps) if layout else (steps, 3)), INPUTS)
    operands = [x, *weights(c, op, 2, constant), c.feed(np.array(lengths, np.int32))]
    states = 2 if op == "LSTM" else 1
    operands += [c.input(*((3, 2) if layout else (2, 3)), HIDDEN) for _ in range(states)]
    settings = {"direction": "bidirectional", "hidden_size": HIDDEN, "layout": layout}
    c.check(*c.node(op, 1 + states, *operands, **settings, **attributes))


def test_each_direction_takes_its_own_functions_and_parameters() -> None:
    c = Case()
    outputs = c.node(
        "LSTM",
        3,
        c.input(5, 2, INPUTS),
        *weights(c, "LSTM", 2),
        *["", "", "", c.weight(2, 3 * HIDDEN)],
        direction="bidirectional",
        activations=["HardSigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Relu", "Sigmoid"],
        activation_alpha=[0.3, 0.5, 0.1],
        activation_beta=[0.4],
        clip=0.7,
    )
    c.check(*outputs)


def test_a_length_past_the_end_is_named() -> None:
    c = Case()
    operands = c.input(4, 1, INPUTS), *weights(c, "GRU", 1), c.feed(np.array([5], np.int32))
    with pytest.raises(library.StatusError, match=r"sequence length 5 is outside \[0, 4\]"):
        library.run(c.model(c.op("GRU", *operands)), c.inputs, device="cpu", strict="on")
