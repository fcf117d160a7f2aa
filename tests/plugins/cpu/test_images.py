"""The ops between convolutions: resizing, pooling and the norms by channel."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from plugins.cpu.case import Case

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]


@pytest.mark.parametrize("coordinates", [*COORDINATES, "asymmetric"])
@pytest.mark.parametrize(
    "attributes",
    [
        *[
            {"nearest_mode": m}
            for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        ],
        {"mode": "linear"},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
    ],
)
def test_resizing_up_and_down(coordinates: str, attributes: dict[str, Any]) -> None:
    c = Case()
    x = c.input(2, 3, 11, 21)
    attributes = attributes | {"coordinate_transformation_mode": coordinates}
    by_scales = c.op("Resize", x, "", c.store([1, 1, 1.2, 1 / 3], np.float32), **attributes)
    by_sizes = c.op("Resize", x, "", "", c.store([1, 40]), axes=[-1, 2], **attributes)
    c.check(by_scales, by_sizes, in_kernels=2)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_image_stays_channels_last_while_it_is_resized(mode: str) -> None:
    c = Case()
    y = c.op("MaxPool", c.feed(c.data([2, 19, 33, 30]), varying=1), kernel_shape=[2, 2])
    y = c.op("Resize", y, "", c.store([1, 1, 2, 3], np.float32), mode=mode)
    y = c.op("LpPool", y, kernel_shape=[3, 2], p=1, pads=[1, 0, 1, 1])
    c.check(y, in_kernels=3)


@pytest.mark.parametrize("shape", [(2, 38, 41, 29), (3, 6, 700), (1, 600, 5, 9)])
@pytest.mark.parametrize("op", ["Batch", "Instance", "Group"])
def test_a_norm_and_its_activation_are_one_kernel(op: str, shape: tuple[int, ...]) -> None:
    c = Case()
    channels = shape[1]
    # Far from zero, where a difference of mean squares would lose the variance.
    operands = [c.feed(c.data(shape) + np.float32(30)), c.weight(channels), c.weight(channels)]
    if op == "Batch":
        operands += [c.store(c.data([channels]) + 30), c.store(np.abs(c.data([channels])))]
    y = c.op(f"{op}Normalization", *operands, **({"num_groups": 2} if op == "Group" else {}))
    c.check(c.op("Mul", y, c.op("Sigmoid", y)))


@pytest.mark.parametrize(
    ("batch", "shift_shape", "kernels"), [(2, [12, 1, 1], 1), (1, [1, 12, 1, 1], 1), (1, [5], 2)]
)
def test_a_group_norm_as_pytorch_exports_it_takes_what_follows_by_channel(
    batch: int, shift_shape: list[int], kernels: int
) -> None:
    c = Case()
    x = c.feed(c.data([batch, 12, 7, 5]), varying=batch - 1)
    y = c.op("Reshape", x, c.store([0, 3, -1]))
    scale, bias, gain, shift = c.data([3]), c.data([3]), c.data([12, 1, 1]), c.data(shift_shape)
    y = c.op("InstanceNormalization", y, c.store(scale), c.store(bias), epsilon=0.5)
    y = c.op("Mul", c.store(gain), c.op("Reshape", y, c.op("Shape", x)))
    (actual,) = c.check(c.op("Add", y, c.store(shift)), in_kernels=kernels)

    groups = c.inputs[0].reshape(batch, 3, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.5)
    expected = (unit * scale[:, None] + bias[:, None]).reshape(actual.shape) * gain + shift
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_puts_nan_above_all_and_keeps_ties_in_order(largest: int) -> None:
    c = Case()
    x = c.feed(np.array([0, -np.inf, -0.0, np.nan, 2, 0, -1, 2], np.float32))
    _, indices = c.check(*c.node("TopK", 2, x, c.store([5]), largest=largest))
    assert indices.tolist() == ([3, 4, 7, 0, 2] if largest else [1, 6, 0, 2, 5])


@pytest.mark.parametrize("perm", [[0, 2, 3, 1], [0, 3, 1, 2]])
@pytest.mark.parametrize("size", [1, 4, 5, 37])
def test_three_colours_are_transposed(perm, size):
    c = Case()
    shape = (2, 3, 11, size) if perm[1] == 2 else (2, 11, size, 3)
    c.check(c.op("Transpose", c.input(*shape), perm=perm))


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_regions_are_averaged(mode, ratio):
    c = Case()
    boxes = c.random.uniform(-8, 50, (40, 4)).astype(np.float32)
    operands = c.input(2, 7, 15, 21), c.feed(boxes), c.feed(c.random.integers(0, 2, 40))
    settings = {"coordinate_transformation_mode": mode, "sampling_ratio": ratio}
    c.check(
        c.op("RoiAlign", *operands, output_height=3, output_width=4, spatial_scale=0.5, **settings)
    )
