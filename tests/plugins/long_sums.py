"""Models that add up a great many equal terms, where one running f32 sum drifts the most."""

import numpy as np
from support import model_text

TENTH = float(np.float32(0.1))


def cases(count):
    """For each name: a node, its inputs, and the last element of its result."""
    tenths = np.full(count, 0.1, np.float32)
    row, columns, image = tenths[None], np.stack([tenths] * 2, 1), tenths[None, None]
    # One score stands out, so that the others' powers are no whole numbers.
    scores = np.r_[np.float32(2), np.zeros(count - 1, np.float32)]
    share = 1 / (np.exp(2) + count - 1)
    ones, one = np.ones(count, np.float32), np.ones(1, np.float32)
    return {
        "sum": ("ReduceSum(x)", {"x": row}, count * TENTH),
        "mean down columns": ("ReduceMean(x, first)", {"x": columns}, TENTH),
        "softmax": ("Softmax(x)", {"x": scores[None]}, share),
        "softmax down columns": ("Softmax<axis=0>(x)", {"x": np.stack([scores] * 2, 1)}, share),
        "layer norm": ("LayerNormalization<epsilon=1.0>(x, g)", {"x": row, "g": ones}, 0),
        "rms norm": ("RMSNormalization<epsilon=0.0>(x, g)", {"x": row, "g": ones}, 1),
        "instance norm": (
            "InstanceNormalization<epsilon=1.0>(x, g, b)",
            {"x": image, "g": one, "b": 0 * one},
            0,
        ),
        "pool": (f"AveragePool<kernel_shape=[{count}]>(x)", {"x": image}, TENTH),
        "running sum": ("CumSum(x, zero)", {"x": tenths}, count * TENTH),
        "product": ("MatMul(x, w)", {"x": row, "w": ones[:, None]}, count * TENTH),
        "convolution": ("Conv(x, w)", {"x": image, "w": ones[None, None]}, count * TENTH),
    }


NAMES = list(cases(2))


def check(name, count, run):
    """`run(model, inputs)` gives the outputs."""
    node, inputs, expected = cases(count)[name]
    ports = ", ".join(f"float{list(x.shape)} {port}" for port, x in inputs.items())
    text = f"({ports}) => (y) {{ y = {node} }}"
    model = model_text.parse(text, first=np.array([0]), zero=np.array(0))
    last = run(model, inputs)[0].flat[-1]
    np.testing.assert_allclose(last, expected, rtol=2e-5, atol=0 if expected else 2e-6)
