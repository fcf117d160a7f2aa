"""Quantised models with seeded weights, in the forms that ONNX Runtime's tools give them."""

from ctypes import c_void_p
from typing import Any

import numpy as np

from .library import DTYPES, Array, Builder, Context, Library

#: The standard deviation of evenly drawn codes.
INT8_SPREAD, INT4_SPREAD = 73.3, 4.6
BLOCK = 32


def bert_int8(library: Library, tiny: bool) -> tuple[c_void_p, dict[str, Array]]:
    """BERT-base's encoder, quantised dynamically."""
    layers, width, heads, length = (2, 32, 2, 9) if tiny else (12, 768, 12, 128)
    b, random = Builder(library), np.random.default_rng(0)

    def linears(x: str, depth: int, *sizes: int) -> list[str]:
        codes, scale, zero = b.fresh(), b.fresh(), b.fresh()
        b.node("DynamicQuantizeLinear", [x], [codes, scale, zero])
        results = []
        for size in sizes:
            weights = random.integers(-127, 128, (depth, size), np.int8)
            sums = b.op("Cast", b.op("MatMulInteger", codes, weights, zero, np.int8(0)), to=1)
            y = b.op("Mul", sums, b.op("Mul", scale, np.float32(0.02 / INT8_SPREAD)))
            results.append(b.op("Add", 0.02 * random.standard_normal(size, np.float32), y))
        return results

    def add_and_norm(x: str, y: str) -> str:
        affine = np.ones(width, np.float32), np.zeros(width, np.float32)
        return b.op("LayerNormalization", b.op("Add", x, y), *affine)

    def split_heads(x: str, order: list[int]) -> str:
        return b.op("Transpose", b.op("Reshape", x, np.array([0, 0, heads, -1])), perm=order)

    x = b.input("x", "float32", [2, length, width])
    for _ in range(layers):
        q, k, v = linears(x, width, width, width, width)
        scores = b.op("MatMul", split_heads(q, [0, 2, 1, 3]), split_heads(k, [0, 2, 3, 1]))
        weights = b.op("Softmax", b.op("Div", scores, np.float32((width / heads) ** 0.5)))
        y = b.op("MatMul", weights, split_heads(v, [0, 2, 1, 3]))
        y = b.op("Reshape", b.op("Transpose", y, perm=[0, 2, 1, 3]), np.array([0, 0, -1]))
        x = add_and_norm(x, *linears(y, width, width))
        y = b.op("Gelu", *linears(x, width, 4 * width))
        x = add_and_norm(x, *linears(y, 4 * width, width))
    return b.finish(x), {"x": random.standard_normal((2, length, width), np.float32)}


def resnet50_qdq(library: Library, tiny: bool) -> tuple[c_void_p, dict[str, Array]]:
    """ResNet-50 up to its pooling. A zero point of 0 does the work of each Relu."""
    depths, width, side = ([2, 1], 8, 32) if tiny else ([3, 4, 6, 3], 64, 224)
    b, random = Builder(library), np.random.default_rng(0)
    step = np.float32(1 / 24)

    def rounded(x: str, zero: int) -> str:
        grid = step, np.uint8(zero)
        return b.op("DequantizeLinear", b.op("QuantizeLinear", x, *grid), *grid)

    def conv(x: str, shape: tuple[int, int, int], stride: int, gain: float, zero: int) -> str:
        filters, channels, size = shape
        codes = random.integers(-127, 128, (filters, channels, size, size), np.int8)
        scale = gain * (2 / channels) ** 0.5 / size / INT8_SPREAD
        scales = (scale * random.uniform(0.8, 1.2, filters)).astype(np.float32)
        weights = b.op("DequantizeLinear", codes, scales, np.zeros(filters, np.int8), axis=0)
        shifts = random.integers(-500, 500, filters, np.int32)
        bias = b.op("DequantizeLinear", shifts, scales * step, axis=0)
        y = b.op("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4)
        return rounded(y, zero)

    x = conv(rounded(b.input("x", "float32", [2, 3, side, side]), 128), (width, 3, 7), 2, 0.7, 0)
    x = rounded(b.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0)
    channels = width
    for stage, depth in enumerate(depths):
        inner = width << stage
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            y = conv(conv(x, (inner, channels, 1), 1, 1, 0), (inner, inner, 3), stride, 1, 0)
            y = conv(y, (4 * inner, inner, 1), 1, 0.3, 128)
            if block == 0:
                x = conv(x, (4 * inner, channels, 1), stride, 0.8, 128)
            x, channels = rounded(b.op("Add", x, y), 0), 4 * inner
    inputs = {"x": random.standard_normal((2, 3, side, side), np.float32)}
    return b.finish(b.op("GlobalAveragePool", x)), inputs


class Llama:
    """The shape of Llama 3.2 1B in 4 bits, with one table for its embedding and its head."""

    def __init__(self, library: Library, tiny: bool, dtype: str) -> None:
        self.library, self.dtype = library, dtype
        sizes = (2, 64, 128, 256, 4, 2) if tiny else (16, 2048, 8192, 128256, 32, 8)
        self.layers, self.width, self.inner, self.vocabulary, self.heads, self.key_heads = sizes
        self.head_size = self.width // self.heads
        #: Of what one token reads, leaving out the cache.
        self.weights = self.bytes = 0
        self.b, self.random = Builder(library), np.random.default_rng(0)
        self.model = self.build()

    def table(self, rows: int, depth: int) -> tuple[str, str]:
        """Codes and scales. The scales have either sign, and are the same numbers in each dtype."""
        blocks = (rows, depth // BLOCK)
        words = self.random.integers(0, 1 << 64, (*blocks, BLOCK // 16), np.uint64)
        signs = 2 * self.random.integers(0, 2, blocks, np.int8) - 1
        scales = (signs * np.float16(depth**-0.5 / INT4_SPREAD)).astype(self.dtype)
        self.weights += rows * depth
        self.bytes += words.nbytes + scales.nbytes
        return self.b.constant(words.view(np.uint8)), self.b.constant(scales)

    def build(self) -> c_void_p:
        b, width = self.b, self.width
        blocked = {"bits": 4, "block_size": BLOCK}

        def linear(x: str, rows: int, depth: int) -> str:
            weights = self.table(rows, depth)
            return b.op("com.microsoft::MatMulNBits", x, *weights, K=depth, N=rows, **blocked)

        def add_and_norm(x: str, y: str) -> tuple[str, str]:
            total, normal = b.fresh(), b.fresh()
            op = "com.microsoft::SkipSimplifiedLayerNormalization"
            b.node(op, [x, y, ones], [normal, "", "", total], epsilon=1e-5)
            return total, normal

        ids, mask = b.input("ids", "int64", [1, -1]), b.input("mask", "int64", [1, -1])
        one, to_int32 = np.array([1]), {"to": DTYPES["int32"]}
        last = b.op("Cast", b.op("Sub", b.op("ReduceSum", mask, one, keepdims=0), one), **to_int32)
        length = b.op("Cast", b.op("Gather", b.op("Shape", mask), np.array(1)), **to_int32)
        rates = 1e4 ** (-np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(2048), rates)
        turns = [b.constant(wave(angles).astype(self.dtype)) for wave in (np.cos, np.sin)]
        ones = b.constant(np.ones(width, self.dtype))

        codes, scales = self.table(self.vocabulary, width)
        rows = b.op("Reshape", codes, np.array([self.vocabulary, -1]))
        x = b.op("com.microsoft::GatherBlockQuantized", rows, ids, scales, **blocked)
        normal = b.op("SimplifiedLayerNormalization", x, ones, epsilon=1e-5, axis=-1)
        heads: dict[str, Any] = {"num_heads": self.heads, "kv_num_heads": self.key_heads}
        for layer in range(self.layers):
            caches = [f"{layer}.key", f"{layer}.value"]
            shape = [1, self.key_heads, -1, self.head_size]
            pasts = [b.input(f"past.{name}", self.dtype, shape) for name in caches]
            qkv = linear(normal, width + 2 * self.key_heads * self.head_size, width)
            inputs = [qkv, "", "", *pasts, last, length, *turns]
            outputs = [b.fresh(), *(f"present.{name}" for name in caches)]
            b.node("com.microsoft::GroupQueryAttention", inputs, outputs, do_rotary=1, **heads)
            x, normal = add_and_norm(x, linear(outputs[0], width, width))
            gate, up = linear(normal, self.inner, width), linear(normal, self.inner, width)
            y = b.op("Mul", b.op("Mul", gate, b.op("Sigmoid", gate)), up)
            x, normal = add_and_norm(x, linear(y, width, self.inner))
        sizes = {"K": width, "N": self.vocabulary, **blocked}
        b.node("com.microsoft::MatMulNBits", [normal, codes, scales], ["logits"], **sizes)
        return b.finish("logits", *(f"present.{name}" for name in self.caches()))

    def caches(self) -> list[str]:
        return [f"{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")]

    def tokens(self, count: int) -> list[int]:
        return list(np.random.default_rng(1).integers(0, self.vocabulary, count))


class Decoder:
    """A language model on a device, with its cache."""

    def __init__(self, llama: Llama, device: str) -> None:
        self.llama, self.length = llama, 0
        self.context = Context(llama.library, llama.model, device, last_only="logits")
        for name in llama.caches():
            self.context.carry(f"present.{name}", f"past.{name}")

    def append(self, tokens: list[int], afresh: bool = False) -> Array:
        """The scores of the token that follows these, on the host."""
        llama = self.llama
        self.length = len(tokens) + (0 if afresh else self.length)
        inputs = {"ids": np.array([tokens], np.int64), "mask": np.ones((1, self.length), np.int64)}
        if afresh:
            empty = np.zeros((1, llama.key_heads, 0, llama.head_size), llama.dtype)
            inputs |= {f"past.{name}": empty for name in llama.caches()}
        tensors = {name: llama.library.tensor(array) for name, array in inputs.items()}
        return self.context.run(tensors).numpy()[0, -1]
