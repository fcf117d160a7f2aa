"""What conformance cannot ask of every plugin: repeated indices, bad data, and random numbers."""

import numpy as np
import pytest
from plugins.cuda.host_build import F16, F32, model_of, randoms, run_like_reference
from support import cli

from plugins.cuda import host_build

pytestmark = host_build.needed


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def test_the_last_of_several_updates_wins():
    inputs = randoms(F32, x=(5, 3), u=(700, 3))
    inputs["i"] = np.random.default_rng(0).integers(-4, 0, (700, 1))
    expected = inputs["x"].copy()
    for row, update in zip(inputs["i"][:, 0], inputs["u"], strict=True):
        expected[row] = update
    result = host_build.run(model_of("y = ScatterND(x, i, u)", inputs), inputs, "--strict")
    np.testing.assert_array_equal(result.outputs[0], expected)


@pytest.mark.parametrize(
    ("text", "shapes", "data", "cause"),
    [
        ("ScatterND(x, i, u)", {"x": (3, 2), "u": (1, 2)}, ints([3]), "index"),
        ('ScatterElements<reduction="add">(x, i, u)', {"x": (3,), "u": (2,)}, ints(0, -4), "index"),
        ("TensorScatter(x, u, i)", {"x": (1, 4, 2), "u": (1, 2, 2)}, ints(3), "index"),
        ("RoiAlign(x, r, i)", {"x": (1, 1, 4, 4), "r": (1, 4)}, ints(1), "index"),
        (
            "RoiAlign<spatial_scale=1e30>(x, r, i)",
            {"x": (1, 1, 4, 4), "r": (9, 4)},
            np.zeros(9, np.int64),
            "far larger",
        ),
        ("ReverseSequence(x, i)", {"x": (3, 1)}, ints(4), "length"),
        (
            'RNN<hidden_size=2>(x, w, w, "", i)',
            {"x": (3, 1, 2), "w": (1, 2, 2)},
            ints(4, dtype=np.int32),
            "length",
        ),
    ],
)
def test_bad_data_fails_the_run_with_its_cause(text, shapes, data, cause, tmp_path):
    inputs = randoms(F32, **shapes) | {"i": data}
    file = cli.model_file(model_of("y = " + text, inputs), tmp_path)
    flags = ["--plugin", host_build.PLUGIN, "--device", "cuda", "--strict", "--set", "guard=on"]
    result = cli.backplane("run", file, *cli.input_flags(inputs, tmp_path), *flags, expect=1)
    assert cause in result.stderr


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_that_is_not_finite_reads_nothing_outside_the_image(padding):
    inputs = {"x": np.ones((1, 1, 3, 3), F32)}
    inputs["g"] = np.array([np.nan, np.inf, -np.inf, 1e30, -3e9, 0], F32).reshape(1, 1, 3, 2)
    model = model_of(f'y = GridSample<mode="cubic", padding_mode="{padding}">(x, g)', inputs)
    y = host_build.run(model, inputs, "--strict", "--set", "guard=on").outputs[0]
    assert set(y.flat) <= {0, 1}


def test_a_transposed_convolution_is_one_product_and_one_kernel():
    inputs = randoms(F16, x=(1, 8, 1, 1))
    text = "y = ConvTranspose<strides=[2, 2]>(x, w, b)"
    model = model_of(text, inputs, randoms(F16, w=(8, 4, 3, 3), b=(4,)))
    result = run_like_reference(model, inputs)
    assert result.calls["launch bp_fold"] == 1
    assert result.launches() - result.calls["launch bp_copy"] == 2


def test_a_recurrent_op_in_f16_keeps_its_state_in_f32():
    inputs = randoms(F16, x=(20, 2, 3))
    weights = randoms(F16, 0.3, w=(1, 20, 3), r=(1, 20, 5))
    result = run_like_reference(
        model_of("y = LSTM<hidden_size=5>(x, w, r)", inputs, weights), inputs
    )
    assert [node["how"] for node in result.report["nodes"]] == ["widened"]


def draws(text, dtype=F32):
    inputs = {"x": np.full(40_000, 0.25, dtype)}
    return host_build.run(model_of("y = " + text, inputs), inputs, "--strict").outputs[0]


@pytest.mark.parametrize(
    ("text", "mean", "deviation", "kurtosis"),
    [
        ("RandomNormalLike<mean=3.0, scale=2.0, seed=1.0>(x)", 3, 2, 3),
        ("RandomUniformLike<low=-1.0, high=5.0, seed=1.0>(x)", 2, 3**0.5, 1.8),
        ("Bernoulli<seed=1.0>(x)", 0.25, 3**0.5 / 4, 7 / 3),
    ],
)
def test_random_numbers_have_their_moments_and_no_link_to_the_next(text, mean, deviation, kurtosis):
    unit = (draws(text).astype(np.float64) - mean) / deviation
    found = [unit.mean(), unit.std(), np.mean(unit[1:] * unit[:-1]), np.mean(unit**4) / kurtosis]
    # About four standard errors of each.
    assert np.all(np.abs(np.subtract(found, [0, 1, 0, 1])) < [0.02, 0.015, 0.02, 0.07])


def test_only_a_seed_repeats_the_numbers():
    first, again, other = (draws(f"RandomUniformLike<seed={s}>(x)", F16) for s in (1.0, 1.0, 2.0))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.max() < 1
    assert not np.array_equal(draws("RandomUniformLike(x)"), draws("RandomUniformLike(x)"))
