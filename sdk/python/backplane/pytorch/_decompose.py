"""The ATen ops that are traced as their parts, for which the table has converters."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

#: These take PyTorch's own decompositions.
_STOCK = """
    addcdiv addcmul addmv addr celu channel_shuffle diag_embed elu eye _fused_rms_norm glu
    hardshrink heaviside index_add index_copy index_fill isneginf isposinf lerp linspace
    log_sigmoid_forward logaddexp logit logsumexp nan_to_num pixel_shuffle pixel_unshuffle roll
    softplus softshrink threshold _weight_norm_interface xlogy
"""
#: The `mask_type` of a mask that is [batch, keys]. The others broadcast to the scores as they are.
_KEY_PADDING = 1


def _encoder_layer(x: Tensor, width: int, heads: int, *args: Any) -> Tensor:
    """The one op that nn.TransformerEncoderLayer calls for inference."""
    packed, projection, (gelu, norm_first, epsilon) = args[0:2], args[2:4], args[4:7]
    norms, up, down = (args[7:9], args[9:11]), args[11:13], args[13:15]
    mask, mask_type = (*args[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        parts = zip(*(each.chunk(3) for each in packed), strict=True)
        q, k, v = (
            functional.linear(x, *part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts
        )
        scores = q @ k.mT * (width // heads) ** -0.5
        if mask is not None:
            hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
            scores = scores.masked_fill(hidden.bool(), -math.inf)
        return functional.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *projection)

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, (scale, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, bias, epsilon)
    return x.contiguous()


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    stock = [getattr(aten, name) for name in _STOCK.split() if hasattr(aten, name)]
    return get_decompositions(stock) | {aten._transformer_encoder_layer_fwd.default: _encoder_layer}
