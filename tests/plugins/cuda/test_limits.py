"""Work at the edges of what NVIDIA's libraries take."""

import pytest
from plugins.cuda.host_build import F16, F32, model_of, randoms, run_like_reference

from plugins.cuda import host_build

pytestmark = host_build.needed


@pytest.mark.parametrize(("dtype", "batch", "calls"), [(F32, 70000, 3), (F16, 65536, 2)])
def test_a_batch_longer_than_a_grid_runs_in_parts(dtype, batch, calls):
    inputs = randoms(dtype, a=(batch, 1, 3), b=(batch, 3, 2), c=(batch, 1, 2))
    result = run_like_reference(model_of("p = MatMul(a, b); y = Add(p, c)", inputs), inputs)
    assert result.calls["matmul 1"] == calls


@pytest.mark.parametrize(("last", "call"), [("Relu", "plain"), ("Identity", "fused")])
def test_a_cudnn_that_would_drop_a_nan_fuses_only_without_relu(last, call):
    inputs, weights = randoms(F32, x=(1, 4, 5, 5)), randoms(F32, w=(4, 4, 3, 3), b=(4,))
    model = model_of(f"c = Conv(x, w, b); y = {last}(c)", inputs, weights)
    result = run_like_reference(model, inputs, env={"HOST_CUDA_DECLINES": "nan"})
    assert result.calls[f"convolution {call}"] == 1
