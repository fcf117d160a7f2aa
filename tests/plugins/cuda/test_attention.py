"""The attention kernels, at the sizes where they change how they tile."""

import numpy as np
import pytest
from plugins.cuda.host_build import BF16, F16, F32, model_of, randoms, run_like_reference

from plugins.cuda import host_build

pytestmark = host_build.needed

KERNELS = [(F32, "plain"), (F16, "tensor_64"), (BF16, "tensor_64")]


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "size", "value_size", "kernel"),
    [
        (F32, 9, 300, 64, 64, "plain"),
        (F32, 17, 33, 7, 130, "plain"),
        (F32, 1, 1, 256, 4, "plain"),
        (F16, 17, 300, 64, 64, "tensor_64"),
        (BF16, 33, 31, 32, 32, "tensor_64"),
        (F16, 5, 70, 8, 24, "tensor_64"),
        (F16, 16, 65, 128, 128, "tensor_128"),
        (BF16, 3, 40, 80, 72, "tensor_128"),
        (F16, 3, 40, 20, 20, "plain"),
        (F16, 3, 40, 136, 8, "plain"),
    ],
)
def test_every_tiling_matches_reference(dtype, queries, keys, size, value_size, kernel):
    inputs = randoms(
        dtype, q=(2, 2, queries, size), k=(2, 1, keys, size), v=(2, 1, keys, value_size)
    )
    result = run_like_reference(model_of("y = Attention(q, k, v)", inputs), inputs)
    assert result.calls[f"launch bp_attention_{kernel}"] == 1


@pytest.mark.parametrize(("dtype", "kernel"), KERNELS)
@pytest.mark.parametrize(
    "attributes",
    [
        "is_causal=1",
        "is_causal=1, left_window_size=35",
        "left_window_size=2, right_window_size=40",
        "softcap=1.5, scale=0.7",
    ],
)
def test_a_cache_is_joined_and_masked(dtype, kernel, attributes):
    inputs = randoms(dtype, q=(2, 20, 64), k=(2, 20, 32), v=(2, 20, 32), mask=(2, 1, 20, 70))
    inputs |= randoms(dtype, past_k=(2, 2, 50, 16), past_v=(2, 2, 50, 16))
    text = f"y, all_k, all_v = Attention<q_num_heads=4, kv_num_heads=2, {attributes}>"
    model = model_of(text + "(q, k, v, mask, past_k, past_v)", inputs, outputs="y all_k all_v")
    assert run_like_reference(model, inputs).calls[f"launch bp_attention_{kernel}"] == 1


@pytest.mark.parametrize("dtype", [F32, F16])
def test_a_wholly_masked_row_gives_zeros(dtype):
    inputs = randoms(dtype, q=(1, 2, 4, 8), k=(1, 2, 70, 8), v=(1, 2, 70, 8))
    inputs["mask"] = np.arange(70) >= np.array([[70], [69], [33], [0]])
    (y,) = run_like_reference(model_of("y = Attention(q, k, v, mask)", inputs), inputs).outputs
    assert not y[:, :, 0].any()
    np.testing.assert_array_equal(y[:, :, 1], inputs["v"][:, :, 69])


@pytest.mark.parametrize("dtype", [F32, F16])
def test_keys_past_each_length_are_not_read(dtype):
    inputs = randoms(dtype, q=(3, 1, 6, 8), k=(3, 1, 80, 8), v=(3, 1, 80, 8))
    inputs["lengths"] = np.array([80, 37, 2])
    text = 'y = Attention<is_causal=1>(q, k, v, "", "", "", lengths)'
    (clean,) = run_like_reference(model_of(text, inputs), inputs).outputs
    inputs["k"][1, :, 37:] = inputs["v"][1, :, 37:] = np.nan
    np.testing.assert_array_equal(host_build.run(model_of(text, inputs), inputs).outputs[0], clean)


@pytest.mark.parametrize(("dtype", "kernel"), KERNELS)
def test_three_projections_are_one_product(dtype, kernel):
    inputs = randoms(dtype, x=(2, 19, 24))
    weights = randoms(dtype, 0.2, wq=(24, 32), wk=(16, 24), wv=(24, 16), bq=(32,), bk=(16,))
    text = """v = MatMul(x, wv); q0 = MatMul(x, wq); q = Add(bq, q0); k = Gemm<transB=1>(x, wk, bk);
              y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v)"""
    result = run_like_reference(model_of(text, inputs, weights), inputs)
    assert result.calls[f"launch bp_attention_{kernel}"] == 1
    assert result.launches() == 2


def test_the_parts_of_a_split_are_read_in_place():
    inputs = randoms(F32, x=(2, 5, 32))
    text = (
        "v, q, k = Split<axis=2>(x, sizes); y = Attention<q_num_heads=2, kv_num_heads=1>(q, k, v)"
    )
    model = model_of(text, inputs, {"sizes": np.array([8, 16, 8])})
    assert run_like_reference(model, inputs).launches() == 1


def test_a_projection_that_is_read_elsewhere_is_still_written():
    inputs = randoms(F32, x=(1, 3, 8))
    weights = randoms(F32, wq=(8, 8), wk=(8, 8), wv=(8, 8))
    text = """q = MatMul(x, wq); k = MatMul(x, wk); v = MatMul(x, wv);
              y = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v)"""
    assert run_like_reference(model_of(text, inputs, weights, "y k"), inputs).launches() == 4
