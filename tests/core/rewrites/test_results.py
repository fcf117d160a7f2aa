"""Seeded graphs around the patterns that are rewritten give the same results as ONNX Runtime."""

import os

import numpy as np
import pytest
from models import peer
from plugins.cpu.case import Case
from support import library

SEEDS = range(int(os.environ.get("BACKPLANE_RANDOM_CASES", 60)))
LOWEST = float(np.finfo(np.float32).min)


class Draw(Case):
    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def maybe(self):
        return self.pick(False, True)

    def number(self, value):
        return self.store(value, np.float32)

    def ints(self, *values):
        return self.store(values, np.int64)

    def either_way(self, op, a, b):
        return self.op(op, *self.pick((a, b), (b, a)))

    def view(self, x, *shape):
        return self.op("Reshape", x, self.ints(*shape))

    def compare(self, outputs):
        """Returns the plan on cpu."""
        model = self.model(*outputs)
        feeds = {port.name: x for port, x in zip(self.graph.input, self.inputs, strict=True)}
        expected = peer.session(model.SerializeToString()).run(None, feeds)
        for device in ("reference", "cpu"):
            actual, plan = library.run_with_plan(model, self.inputs, device=device, guard="on")
            assert peer.relative_error(actual, expected) < 1e-4, device
        return plan


class Attention(Draw):
    """Small extents are often equal, or 1, which is where following axes can go wrong."""

    def __init__(self, seed):
        super().__init__(seed)
        self.batch, self.length, self.size, self.group, self.kv_heads = (
            self.pick(1, 2, 3) for _ in range(5)
        )
        self.heads = self.group * self.kv_heads
        self.past = self.pick(0, 0, 2)
        self.keys = self.pick(self.length, 2) + self.past
        self.outputs = []

    def split(self, heads, length):
        """[batch, heads, length, size], from one of the layouts that models keep it in."""
        shape = np.array([self.batch, heads, length, self.size])
        order = np.array(self.pick((0, 2, 1, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 1, 3, 2)))
        first, second, *rest = shape[order].tolist()
        x = self.view(self.input(first, second, int(np.prod(rest))), first, second, *rest)
        return self.op("Transpose", x, perm=np.argsort(order).tolist())

    def cached(self):
        x = self.split(self.kv_heads, self.keys - self.past)
        if self.past:
            past = self.input(self.batch, self.kv_heads, self.past, self.size)
            x = self.op("Concat", past, x, axis=self.pick(2, -2))
            self.outputs += [x, self.op("Neg", x)][: self.pick(1, 1, 2)]
        if self.group > 1:
            # Repeating along axis 1 gives each query head another key head than grouping does.
            axis = self.pick(2, 2, 2, 1)
            x = self.op("Unsqueeze", x, self.ints(axis))
            x = self.op("Expand", x, self.ints(self.group, *[1] * (4 - axis)))
        return self.view(x, self.batch, self.heads, self.keys, self.size)

    def scaled(self, x):
        return self.op(self.pick("Mul", "Div"), x, self.number(0.7)) if self.maybe() else x

    def masked(self, scores):
        full = (self.batch, self.heads, self.length, self.keys)
        shape = [self.pick(1, extent) for extent in full][self.pick(0, 0, 1, 2, 3) :]
        kind = self.pick("none", "scale", "bias", "keep", "hide", "additive", "cap")
        if kind in ("none", "scale"):
            return self.scaled(scores)
        if kind == "cap":
            return self.scaled(self.op("Tanh", self.scaled(scores)))
        if kind == "bias":
            return self.either_way("Add", scores, self.input(*shape))
        mask = self.input(*shape, dtype=bool)
        fill = self.number(self.pick(-np.inf, LOWEST, -1e9, -2))
        if kind == "additive":
            return self.either_way("Add", scores, self.op("Where", mask, self.number(0), fill))
        return self.op("Where", mask, *((scores, fill) if kind == "keep" else (fill, scores)))

    def build(self):
        folded = [self.batch * self.heads] if self.maybe() else [self.batch, self.heads]
        apart = [self.batch, self.heads, self.length, -1]
        q = self.view(self.split(self.heads, self.length), *folded, self.length, self.size)
        k, v = (self.view(self.cached(), *folded, self.keys, self.size) for _ in range(2))
        k = self.op("Transpose", k, perm=[0, 2, 1] if len(folded) == 1 else [0, 1, 3, 2])
        scores = self.view(self.op("MatMul", self.scaled(q), self.scaled(k)), *apart)
        scores = self.view(self.masked(self.masked(scores)), *folded, self.length, self.keys)
        weights = self.op("Softmax", scores)
        weights = self.op("Where", self.op("IsNaN", weights), self.number(0), weights)
        y = self.view(self.op("MatMul", weights, v), *apart)
        return [self.op("Transpose", y, perm=self.pick([0, 2, 1, 3], [2, 0, 1, 3])), *self.outputs]


class Convolutions(Draw):
    """Every axis has the same extent, so a mix-up of axes shows only in the numbers."""

    N = 3

    def build(self):
        self.rank = self.pick(3, 4, 4)
        self.values = [self.feed(self.data([self.N] * self.rank), varying=self.pick(0, 1))]
        self.values.append(self.conv(self.values[0]))
        steps = [self.conv, self.padded, self.norm, self.broadcast, self.moved, self.reduced]
        for _ in range(6):
            self.values.append(self.pick(*steps)(self.pick(*self.values[-1:] * 3, *self.values)))
        return sorted({self.values[-1], self.pick(*self.values[1:])})

    def conv(self, x):
        weights = self.weight(self.N, self.N, *[1] * (self.rank - 2))
        bias = [self.weight(self.N)] if self.maybe() else []
        return self.op(self.pick("Conv", "Conv", "ConvTranspose"), x, weights, *bias)

    def padded(self, x):
        before, after = zip(*(self.pick((0, 1), (1, 0)) for _ in range(self.rank - 2)), strict=True)
        pads = self.ints(0, 0, *before, 0, 0, *after)
        x = self.op("Pad", x, pads, self.number(self.pick(0, 0, 1)))
        return self.op("Conv", x, self.weight(self.N, self.N, *[2] * (self.rank - 2)))

    def norm(self, x):
        variance = self.number(self.random.uniform(0.5, 2, self.N))
        return self.op("BatchNormalization", x, *(self.weight(self.N) for _ in range(3)), variance)

    def broadcast(self, x):
        shape = [self.pick(1, 1, self.N) for _ in range(self.pick(*range(self.rank + 1)))]
        by_channel = [self.N] + [1] * (self.rank - 2)
        other = self.pick(self.weight(*shape), self.weight(*by_channel), self.pick(*self.values))
        return self.either_way(self.pick("Add", "Sub", "Mul"), x, other)

    def moved(self, x):
        if self.maybe():
            return self.op("Transpose", x, perm=self.random.permutation(self.rank).tolist())
        axis = self.pick(*range(1 - self.rank, 0), *range(1, self.rank))
        joined = self.op("Concat", x, self.op("Relu", self.pick(*self.values)), axis=axis)
        if self.maybe():
            return self.pick(*self.node("Split", 2, joined, axis=axis, num_outputs=2))
        return self.op("Slice", joined, self.ints(1), self.ints(1 + self.N), self.ints(axis))

    def reduced(self, x):
        axes = self.random.permutation(self.rank)[: self.pick(1, 2)].tolist()
        if self.maybe():
            return self.op("Softmax", x, axis=axes[0])
        return self.op("Sub", x, self.op("ReduceMean", x, self.ints(*axes), keepdims=self.maybe()))


def test_attention_blocks_keep_their_results():
    raised = 0
    for seed in SEEDS:
        print("seed", seed)
        block = Attention(seed)
        plan = block.compare(block.build())
        raised += any(node["ran_as"] == "Attention" for node in plan["nodes"])
    assert raised > len(SEEDS) / 2


def test_a_row_that_two_masks_hide_between_them_keeps_its_weights():
    net = Draw(0)
    scores = net.op("MatMul", net.input(1, 2, 3), net.input(1, 3, 2))
    biased = net.op("Add", scores, net.number([0, -1e9]))
    masked = net.op("Where", net.store([True, False], bool), net.number(-1e9), biased)
    net.compare([net.op("MatMul", net.op("Softmax", masked), net.input(1, 2, 3))])


def test_folding_and_channels_last_keep_the_results_of_convolutions():
    for seed in SEEDS:
        print("seed", seed)
        net = Convolutions(seed)
        net.compare(net.build())


@pytest.mark.parametrize("index", [0, -1])
def test_picking_a_row_early_keeps_the_result(index):
    net = Draw(0)
    x = net.op("Add", net.input(3, 3, 3), net.weight(3, 3))
    normed = net.op("LayerNormalization", x, net.weight(3), net.weight(3))
    y = net.op("Add", net.op("MatMul", normed, net.weight(3, 3)), x)
    net.compare([net.op("Gather", y, net.store(index, np.int64), axis=1)])
