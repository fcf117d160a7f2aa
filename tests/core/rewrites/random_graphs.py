"""Seeded graphs around the patterns that are rewritten."""

import os

import numpy as np
from plugins.cpu.case import Case

SEEDS = range(int(os.environ.get("BACKPLANE_RANDOM_CASES", 60)))
LOWEST = float(np.finfo(np.float32).min)


class Draw(Case):
    """One seed gives one graph, whatever the dtype.

    A `wild` graph has NaN and infinities among its inputs. One that is `near_f16s_limits` has very
    large and very small weights, and only numbers that f16 can hold.
    """

    def __init__(self, seed, wild=False, near_f16s_limits=False, dtype=np.float32):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.wild, self.extreme, self.dtype = wild, near_f16s_limits, dtype

    def floats(self, values):
        return np.asarray(values, np.float16 if self.extreme else self.dtype).astype(self.dtype)

    def feed(self, array, varying=0):
        if array.dtype.kind != "f":
            return super().feed(array, varying)
        array = self.floats(array * (self.pick(2.0**-10, 1, 1, 16) if self.extreme else 1))
        for _ in range(self.pick(0, 1, 1, 2) if self.wild else 0):
            array.flat[self.random.integers(array.size)] = self.pick(np.nan, np.inf, -np.inf)
        return super().feed(array, varying)

    def weight(self, *shape):
        size = self.pick(2.0**-12, 2.0**-6, 1, 1, 2.0**6, 2.0**12) if self.extreme else 1
        return self.number(self.data(shape) * size)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def maybe(self):
        return self.pick(False, True)

    def number(self, value):
        return self.store(self.floats(value))

    def ints(self, *values):
        return self.store(values, np.int64)

    def either_way(self, op, a, b):
        return self.op(op, *self.pick((a, b), (b, a)))

    def view(self, x, *shape):
        return self.op("Reshape", x, self.ints(*shape))


class Attention(Draw):
    """Small extents are often equal, or 1, which is where following axes can go wrong."""

    def __init__(self, seed, **kind):
        super().__init__(seed, **kind)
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


class Formulas(Draw):
    """Activations, norms and products, spelled out or not, with operands that broadcast."""

    N = 4

    def build(self):
        x = self.feed(self.data([2, self.N, self.N, self.N]), varying=self.pick(0, 1))
        steps = [self.gelu, self.hard_swish, self.norm, self.group_norm, self.rotary, self.no_op]
        steps += [self.expanded, self.product, self.activation, self.activation]
        for _ in range(self.pick(1, 2)):
            x = self.pick(*steps)(x)
        return [self.op("Gather", x, self.store(1, np.int64), axis=2) if self.maybe() else x]

    def narrow(self):
        return [self.pick(1, self.N) for _ in range(self.pick(0, 1, 1, 2, 3))]

    def operand(self):
        """Its first dimension may be left open, and turn out to be 1."""
        shape = self.narrow()
        return self.feed(self.data(shape), self.pick(0, 1)) if self.maybe() else self.weight(*shape)

    def with_number(self, op, x, value):
        number = self.number(np.full([1] * self.pick(0, 0, 1, 4), value))
        return self.either_way(op, x, number) if op in ("Add", "Mul") else self.op(op, x, number)

    def gelu(self, x):
        if self.maybe():
            curve = self.op("Erf", self.with_number("Div", x, 2**0.5))
        else:
            cube = self.with_number("Mul", self.with_number("Pow", x, 3), 0.044715)
            sum_ = self.op("Add", x, cube)
            curve = self.op("Tanh", self.with_number("Mul", sum_, (2 / np.pi) ** 0.5))
        gate = self.with_number("Add", curve, 1)
        return self.either_way("Mul", self.with_number("Mul", x, 0.5), gate)

    def hard_swish(self, x):
        gate = self.op("Clip", self.with_number("Add", x, 3), self.number(0), self.number(6))
        return self.with_number("Div", self.either_way("Mul", x, gate), 6)

    def affine(self, x, *shape):
        for op in ("Mul", "Add"):
            x = self.either_way(op, x, self.weight(*shape) if self.maybe() else self.operand())
        return x

    def norm(self, x):
        axes = self.pick([-1], [3], [-1, -2], [2])
        if self.maybe():
            x = self.op("Sub", x, self.op("ReduceMean", x, self.ints(*axes)))
        variance = self.op("ReduceMean", self.with_number("Pow", x, 2), self.ints(*axes))
        root = self.op("Sqrt", self.with_number("Add", variance, 1e-3))
        return self.affine(self.op("Div", x, root), *[self.N] * len(axes))

    def group_norm(self, x):
        groups = self.view(x, 0, 2, -1)
        normed = self.op("InstanceNormalization", groups, self.weight(2), self.weight(2))
        return self.affine(self.op("Reshape", normed, self.op("Shape", x)), self.N, 1, 1)

    def rotary(self, x):
        angles = self.input(self.pick(1, self.N, self.N), self.N // 2)
        angles = self.op("Concat", angles, angles, axis=-1)
        first, second = self.node("Split", 2, x, axis=-1, num_outputs=2)
        turned = self.op("Concat", self.op("Neg", second), first, axis=-1)
        straight = self.either_way("Mul", x, self.op("Cos", angles))
        return self.either_way("Add", straight, self.op("Mul", turned, self.op("Sin", angles)))

    def no_op(self, x):
        op, value = self.pick(("Mul", 1), ("Div", 1), ("Pow", 1), ("Mul", 0), ("Add", 0))
        return self.with_number(op, x, value)

    def expanded(self, x):
        wide = self.op("Expand", self.operand(), self.ints(*self.narrow()))
        if self.maybe():
            wide = self.with_number("Mul", wide, 3)
        return self.either_way(self.pick("Add", "Sub", "Mul"), x, wide)

    def product(self, x):
        if self.maybe():
            matrix = self.weight(self.N, self.N)
            y = self.op("MatMul", x, self.op("Transpose", matrix) if self.maybe() else matrix)
            return self.op("Relu", self.either_way("Add", y, self.operand()))
        other = self.input(1, self.pick(1, self.N), self.N, self.N)
        equation = self.pick("bhij,bhjk->bhik", "bhij,bhkj->bhki", "bhij,bhkl->bhik")
        return self.op("Einsum", x, other, equation=equation)

    def activation(self, x):
        unary = "Elu Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Mish Relu Selu Sigmoid Softmax"
        op = self.pick(*unary.split(), "Softsign", "Clip", "PRelu", "Mean", "LayerNormalization")
        if op == "Clip":
            return self.op(op, x, self.number(-1), self.number(1))
        if op == "LayerNormalization":
            return self.op(op, x, self.weight(self.N), self.weight(self.N))
        return self.op(op, x, self.operand()) if op in ("PRelu", "Mean") else self.op(op, x)
