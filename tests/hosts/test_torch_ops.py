"""The converters of the PyTorch back end, against eager mode."""

import math

import pytest

pytestmark = pytest.mark.hosts
torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def check(function, *inputs, dynamic=False, **tolerance):
    """Each result is eager mode's, with its dtype and strides, and no op was left to PyTorch."""
    from backplane.pytorch import explain

    compiled = torch.compile(function, backend="backplane", fullgraph=True, dynamic=dynamic)
    report = explain(compiled, *inputs)
    faults = [str(fallback) for fallback in report.fallbacks]
    for index, (ours, theirs) in enumerate(zip(report.result, function(*inputs), strict=True)):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
            assert ours.squeeze().stride() == theirs.squeeze().stride() or not ours.numel()
        except AssertionError as error:
            faults.append(f"result {index}: {error}")
    assert not faults, "\n".join(faults)
    assert len(report.plans) == 1


def special(dtype=torch.float32):
    numbers = [
        0,
        -0.0,
        0.1,
        0.5,
        1,
        -1,
        1.5,
        2.5,
        -2.5,
        7,
        -30,
        1000,
        math.inf,
        -math.inf,
        math.nan,
    ]
    return torch.tensor(numbers, dtype=dtype)


UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor isinf isnan log
    log10 log1p log2 logical_not nan_to_num neg reciprocal relu round rsqrt sigmoid sign sin sinh
    sqrt square tan tanh trunc"""
ACTIVATIONS = "elu hardsigmoid hardswish hardtanh leaky_relu mish relu6 silu softplus logsigmoid"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_functions_of_one_tensor(dtype):
    functions = [getattr(torch, name) for name in UNARY.split()]
    if dtype.is_floating_point:
        functions += [getattr(F, name) for name in ACTIVATIONS.split()]
    x = special(dtype) if dtype.is_floating_point else torch.arange(-4, 9)
    check(lambda x: [function(x) for function in functions], x)


BINARY = (
    """add mul true_divide maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor"""
)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (torch.float32, torch.int64),
        (torch.float16, torch.float64),
        (torch.uint8, torch.int8),
        (torch.bool, torch.bool),
    ],
    ids=str,
)
def test_types_are_promoted(left, right):
    functions = [getattr(torch, name) for name in BINARY.split()]

    def function(a, b, scalar):
        results = [each(a, other) for each in functions for other in (b, scalar)]
        mixed = [a * 2.5, a + 3, a > 0.5, a == 1, torch.where(a > 1, a, b), torch.cat([a, b.T])]
        return [*results, *mixed, a.sum(), a.cumsum(0), a.to(right), a.any(), a.all(0)]

    a, b = torch.tensor([[0], [1], [3], [100]]), torch.tensor([0, -1, 3, 7])
    check(function, a.to(left), b.to(right)[None], torch.tensor(3).to(right))


def test_a_number_keeps_its_precision_beside_half_floats():
    check(lambda x: [x * 1e5, x / 1e5], torch.tensor([1e-3, 0.25]).half(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_division_rounds_as_asked(dtype):
    def function(a, b):
        rounded = [torch.div(a, b, rounding_mode=mode) for mode in (None, "trunc", "floor")]
        return [*rounded, a // b, a % b, a.fmod(b), a // -3, a % 3, 5 - a, a.sub(b, alpha=2), a**2]

    if dtype.is_floating_point:
        check(function, special()[:, None], special())
    else:
        check(function, torch.tensor([-7, -6, 0, 7, 2**62 + 1])[:, None], torch.tensor([-3, 1, 2]))


def test_nan_and_infinity_reach_the_same_elements():
    def function(a, b):
        bounds = [a.clamp(-1, 2), a.clamp(min=b), a.clamp(2, -1), a.maximum(b), a.minimum(b)]
        powers = [a**0.5, a**-0.5, a**3, 2**a, a**b]
        extremes = [a.amax(1), a.min(), a.argmax(1), a.argmin(), *a.max(0), *a.min(1, keepdim=True)]
        masks = [a.masked_fill(b > 0, -math.inf), a.softmax(1), a.log_softmax(0), a != b]
        return [*bounds, *powers, *extremes, *masks]

    check(function, special().view(5, 3), special().roll(4).view(5, 3))


@pytest.mark.parametrize("dynamic", [False, True])
def test_reductions(dynamic):
    def function(x):
        sums = [x.sum((0, -1)), x.sum(1, keepdim=True), x.mean(), x.mean((2, 3)), x.prod(1)]
        spreads = [x.var(1), x.std((1, 2), correction=0), *torch.var_mean(x, -1, keepdim=True)]
        norms = [x.norm(dim=1), F.normalize(x, p=1), x.logsumexp(2)]
        return [*sums, *spreads, *norms, x.argmax(keepdim=True), x.sum().sum(0), (x > 0).sum(1)]

    check(function, torch.randn(2, 3, 4, 5), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_movement(dynamic):
    def function(x):
        n = x.shape[1]
        views = [x[:, 1:-1:2], x[-1], x[..., n // 2 :], x.mT, x.flatten(1), *x.chunk(2, 1)]
        views += [x[:, None].expand(-1, 2, -1, -1), x.permute(2, 0, 1), x[:, 100:]]
        joined = [torch.cat([x, x], -1), torch.stack([x, x], -2), x.repeat(2, 1, 2, 1)]
        moved = [
            x.flip(0, 2),
            x.roll(2, 1),
            x.tril(-1),
            x.triu(1),
            F.pad(x, (1, -1, 0, 2), value=3),
        ]
        moved += [F.pad(x, (2, 1), "reflect"), F.pad(x, (1, 2), "replicate")]
        made = [torch.arange(n), torch.arange(n, 0, -2), torch.arange(0, 1, 0.3), x.new_ones(n, 2)]
        made += [torch.full((n,), n), torch.zeros_like(x), x / n, x * n**-0.5]
        return [view + 1 for view in views] + joined + moved + made

    check(function, torch.randn(3, 6, 5), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_indexing(dynamic):
    def function(x, i, j):
        read = [x[i], x[:, j], x[i, j], x[:, i, j], x[i, :, j], x[:, :, i, j], x[..., j - 3]]
        places = j.view(1, 1, 1, -1).expand(2, 2, 2, -1)
        read += [x.gather(3, places), x.index_select(1, j), F.embedding(i, x[0, 0])]
        a, b, c, d = (x.clone() for _ in range(4))
        a[:, 1::2] = 1
        a[1] = x[0]
        b[:, i, j] = x[0, 0, 0]
        c[x > 0] = 2
        d[:, :, j] = x[:, :, :1]
        written = [x.scatter(3, places, 5.0), x.scatter_add(3, places, x), a, b, c, d]
        written += [x.index_put((i * 0, j), x[0, 0], accumulate=True), x.index_copy(1, j, x[:, :3])]
        return read + written

    inputs = torch.randn(4, 5, 6, 7), torch.tensor([[0], [3]]), torch.tensor([2, 0, 1])
    check(function, *inputs, dynamic=dynamic)


def test_products():
    def function(x, w, b):
        scaled = [torch.addmm(b, x[0], w.T, beta=2, alpha=3), torch.baddbmm(b[0], x, x.mT, beta=0)]
        folded = [F.linear(x, w, b), F.linear(x, w), x @ x.mT, x[None] @ x.mT[:, None]]
        others = [x[0] @ w[0], w[0] @ w[1], torch.einsum("bik,jk->jbi", x, w) + 1]
        return [*scaled, *folded, *others, torch.addmm(x.view(6, 4), x.view(6, 4), w[:4])]

    check(function, torch.randn(2, 3, 4), torch.randn(5, 4), torch.randn(5))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_convolutions_pools_and_norms(layout):
    def function(x, w, b):
        return [
            F.conv2d(x, w, b, stride=(2, 1), padding=(1, 2), dilation=2, groups=2),
            F.conv1d(x[:, :2, 0].contiguous(), w[:, :, 0].contiguous(), padding="same"),
            F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1),
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
            F.max_pool1d(x[0].contiguous(), 2),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x[0].contiguous(), 3, 2, 1, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (2, 5)),
            F.adaptive_avg_pool2d(x, 1),
            F.batch_norm(x, b, b.abs(), b + 1),
            F.group_norm(x, 2, b, b),
            F.instance_norm(x, weight=b),
            F.layer_norm(x, (8, 10)),
            F.rms_norm(x.contiguous(), (10,)),
            F.prelu(x, b),
            F.gelu(x),
            F.gelu(x, approximate="tanh"),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, size=(5, 13), mode="bilinear"),
        ]

    x = torch.randn(2, 4, 8, 10).contiguous(memory_format=layout)
    check(function, x, torch.randn(4, 2, 3, 3), torch.randn(4))


def test_attention_masks():
    def function(q, k, v, mask, bias):
        attend = F.scaled_dot_product_attention
        return [
            attend(q, k, v),
            attend(q, k, v, is_causal=True, scale=0.3),
            attend(q, k, v, mask),
            attend(q, k, v, bias),
            attend(q, k, v, bias[..., :1], scale=-1.0),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
            attend(*(x.transpose(1, 2).contiguous().transpose(1, 2) for x in (q, k, v)), mask),
            attend(q[0], k[0], v[0, ..., :3], mask),
        ]

    mask = torch.rand(5, 7) > 0.4
    mask[2] = False
    q, k, v = (torch.randn(2, 4, length, 8) for length in (5, 7, 7))
    check(function, q, k, v, mask, torch.randn(2, 1, 1, 7))


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_the_fused_encoder_layer(norm_first, activation):
    settings = {"batch_first": True, "norm_first": norm_first, "activation": activation}
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, **settings).eval()

    def function(x, causal, padding):
        return [layer(x), layer(x, causal), layer(x, None, padding), layer(x, causal, padding)]

    causal, padding = torch.ones(5, 5).triu(1).bool(), torch.arange(5) > torch.tensor([[2], [4]])
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_(std=0.5)
        check(function, torch.randn(2, 5, 8), causal, padding)
