"""A tiny decoder in the form that onnxruntime-genai's builder writes, and its plain runs."""

from typing import Any

import backplane
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support import graphs

VOCABULARY, HEADS, KV_HEADS, SIZE = 50, 4, 2, 16
WIDTH = HEADS * SIZE
CACHES = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]


def model(length: str = "mask", accuracy: int = 0, **attention: Any) -> onnx.ModelProto:
    """`length` is "mask", "inputs" (seqlens_k and total), or "shown" (a mask that is output)."""
    random = np.random.default_rng(3)
    nodes: list[onnx.NodeProto] = []
    stored: list[onnx.TensorProto] = []

    def store(array: np.ndarray) -> str:
        stored.append(numpy_helper.from_array(np.asarray(array), f"c{len(stored)}"))
        return stored[-1].name

    def op(name: str, *inputs: str, also: tuple[str, ...] = (), **attributes: Any) -> str:
        domain, _, name = name.rpartition("::")
        made = f"{name}_{len(nodes)}"
        nodes.append(
            helper.make_node(name, inputs, [made, *also], made, None, domain, **attributes)
        )
        return made

    def weights(columns: int) -> tuple[str, str]:
        codes = random.integers(0, 256, (columns, WIDTH // 32, 16), np.uint8)
        return store(codes), store(random.uniform(0.01, 0.04, codes.shape[:2]).astype(np.float32))

    def linear(x: str, columns: int, table: tuple[str, str] | None = None) -> str:
        sizes: dict[str, Any] = {"K": WIDTH, "N": columns, "block_size": 32}
        return op(
            "com.microsoft::MatMulNBits",
            x,
            *(table or weights(columns)),
            accuracy_level=accuracy,
            **sizes,
        )

    port = helper.make_tensor_value_info
    inputs = [port("input_ids", TensorProto.INT64, ["batch", "new"])]
    if length == "inputs":
        inputs += [port("last", TensorProto.INT32, ["batch"]), port("total", TensorProto.INT32, [])]
        last, total = "last", "total"
    else:
        inputs.append(port("attention_mask", TensorProto.INT64, ["batch", "total"]))
        count = op("ReduceSum", "attention_mask", store(np.array([1])), keepdims=0)
        last = op("Cast", op("Sub", count, store(np.array([1]))), to=TensorProto.INT32)
        extent = op("Gather", op("Shape", "attention_mask"), store(np.array(1)))
        total = op("Cast", extent, to=TensorProto.INT32)
    inputs += [
        port(f"past.{c}", TensorProto.FLOAT, ["batch", KV_HEADS, "past", SIZE]) for c in CACHES
    ]

    angles = np.outer(np.arange(600), 0.6 ** np.arange(SIZE // 2)).astype(np.float32)
    tables = store(np.cos(angles)), store(np.sin(angles))
    head = weights(VOCABULARY)
    rows = op("Reshape", head[0], store(np.array([VOCABULARY, WIDTH // 2])))
    x = op("com.microsoft::GatherBlockQuantized", rows, "input_ids", head[1], block_size=32)
    ones = store(np.ones(WIDTH, np.float32))
    for pair in (CACHES[:2], CACHES[2:]):
        qkv = linear(op("SimplifiedLayerNormalization", x, ones), (HEADS + 2 * KV_HEADS) * SIZE)
        mixed = op(
            "com.microsoft::GroupQueryAttention",
            *(qkv, "", "", *(f"past.{c}" for c in pair), last, total, *tables),
            also=tuple(f"present.{c}" for c in pair),
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=1,
            **attention,
        )
        x = op("Add", x, linear(mixed, WIDTH))
    linear(op("SimplifiedLayerNormalization", x, ones), VOCABULARY, head)
    nodes[-1].output[0] = "logits"
    outputs = ["logits", *(f"present.{c}" for c in CACHES)]
    if length == "shown":
        outputs.append(op("Identity", "attention_mask"))
    return graphs.model(nodes, inputs, outputs, initializer=stored)


def feeds(new: np.ndarray, total: int, length: str = "mask") -> dict[str, np.ndarray]:
    if length == "inputs":
        last = np.full(len(new), total - 1, np.int32)
        return {"input_ids": new, "last": last, "total": np.array(total, np.int32)}
    return {"input_ids": new, "attention_mask": np.ones((len(new), total), np.int64)}


def pasts(batch: int = 1, capacity: int = 0) -> dict[str, np.ndarray]:
    return {f"past.{c}": np.zeros((batch, KV_HEADS, capacity, SIZE), np.float32) for c in CACHES}


def expected(tokens: np.ndarray, **attention: Any) -> list[np.ndarray]:
    """ONNX Runtime's logits and caches for whole sequences."""
    inputs = feeds(tokens, tokens.shape[1]) | pasts(len(tokens))
    return graphs.run_peer(model(**attention), list(inputs.values()))


def context(program: backplane.Program) -> backplane.Context:
    made = backplane.Context(program)
    for cache in CACHES:
        made.carry(f"present.{cache}", f"past.{cache}")
    return made
