"""The options dim.NAME."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import backplane
import numpy as np
import pytest
from support import cli, decoder, model_text
from support.model_text import noise

SUM = "(float[batch,length] x, float[batch,1] z) => (y) { sum = Add(x, z) y = Relu(sum) }"


def load(graph=SUM, **weights):
    return backplane.Model.parse(model_text.parse(graph, **weights).SerializeToString())


def check_run(program, batch, length):
    x, z = noise(batch, length), noise(batch, 1, seed=1)
    y = np.from_dlpack(program.run({"x": x, "z": z})[0])
    np.testing.assert_array_equal(y, np.maximum(x + z, 0))


def compiler(**options):
    """A runtime whose device compiles, and its log."""
    log = []
    options |= {"sim.devices": "1", "sim.compile_ms": "1", "device": "sim"}
    return backplane.Runtime(options, lambda _, message: log.append(message)), log


def test_each_combination_is_compiled_once_however_the_program_is_used():
    runtime, log = compiler()
    batches, lengths = [1, 2, 3, 4], [0, 5, 6, 7, 8, 50_000]
    options = {"dim.batch": "1,2,3,4,1", "dim.length": ",".join(map(str, lengths))}
    program = runtime.compile(load(), options=options)
    for _ in range(2):
        with ThreadPoolExecutor(3) as pool:
            sizes = itertools.product(batches, lengths, range(3))
            list(pool.map(lambda size: check_run(program, *size[:2]), sizes))
        runtime.trim()
    # Nothing is compiled for an empty result.
    assert sum("compiled" in message for message in log) == len(batches) * (len(lengths) - 1)
    check_run(program, 3, 6)
    assert "dim.batch=3, dim.length=6, one of 24" in program.plan().report()


def test_the_plan_for_a_refusal_is_kept_too():
    runtime, log = compiler(**{"sim.fault": "refuse_shape:Relu"})
    program = runtime.compile(load(), options={"dim.batch": "1,2", "dim.length": "3"})
    for compiles in (True, False):
        for batch in (1, 2):
            log.clear()
            check_run(program, batch, 3)
            assert any("compiled" in message for message in log) == compiles
        runtime.trim()


def test_other_dimensions_stay_free_and_single_ops_are_not_affected():
    runtime = backplane.Runtime({"dim.batch": "2"})
    program = runtime.compile(load())
    for length in (1, 9):
        check_run(program, 2, length)
    np.testing.assert_array_equal(np.from_dlpack(runtime.op("Neg", noise(5))), -noise(5))


def test_an_optional_input_has_the_size_too():
    model = load("(float[N] x, float[N] z) => (y) { y = Add(x, z) }", z=noise(2))
    program = backplane.Runtime().compile(model, options={"dim.N": "2,3"})
    for inputs in ({"x": noise(2)}, {"x": noise(3), "z": noise(3)}):
        np.testing.assert_array_equal(np.from_dlpack(program.run(inputs)[0]), 2 * inputs["x"])
    with pytest.raises(backplane.Error, match="'N' is 1 in input 'z'"):
        program.run({"x": noise(3), "z": noise(1)})


def test_a_decoder_with_a_fixed_capacity_needs_only_its_numbers_of_tokens():
    tokens = np.arange(6).reshape(1, 6)
    options = {"dim.batch": 1, "dim.new": "3,1", "dim.past": 16, "dim.total": 16}
    model = backplane.Model.parse(decoder.model().SerializeToString())
    context = decoder.context(backplane.Runtime().compile(model, options=options))
    logits = [context.run(decoder.feeds(tokens[:, :3], 3) | decoder.pasts(1, 16))[0]]
    logits += [context.run(decoder.feeds(tokens[:, i : i + 1], i + 1))[0] for i in range(3, 6)]
    joined = np.concatenate([part.numpy() for part in logits], 1)
    np.testing.assert_allclose(joined, decoder.expected(tokens)[0], atol=1e-4)


def test_a_run_with_another_size_is_an_error():
    program = backplane.Runtime().compile(load(), options={"dim.batch": "1,8"})
    with pytest.raises(backplane.Error, match=r"'batch' is 3 in input 'x'.* dim\.batch=1,8"):
        check_run(program, 3, 2)
    with pytest.raises(backplane.Error, match="'batch' is 1 in input 'z', but 8 in 'x'"):
        program.run({"x": noise(8, 2), "z": noise(1, 1)})
    check_run(program, 8, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim.bacth": "1"}, "'bacth'.* The nearest is 'batch'"),
        ({"dim.": "1"}, "unknown option 'dim.'"),
        *[
            ({"dim.batch": value}, "'dim.batch' must be a size")
            for value in ("", "-1", "1.5", "x", "1,", "1,,2", "2147483648", "9" * 30)
        ],
        ({"dim.batch": "1,2,3,4,5,6,7,8", "dim.length": "1,2,3,4,5,6,7,8,9"}, "more than 64"),
    ],
)
def test_a_bad_option_is_an_error_that_names_it(options, cause):
    runtime = backplane.Runtime()
    for make in (runtime.plan, runtime.compile):
        with pytest.raises(backplane.Error, match=cause):
            make(load(), options=options)


def test_a_plan_from_a_target_file_has_static_shapes(tmp_path):
    """Expand does nothing here, which shows only once the size is known."""
    target = tmp_path / "target.json"
    target.write_text(cli.backplane("ops", "reference", "--json").stdout)
    graph = "(float[N] x) => (y) { wide = Expand(x, shape) y = Neg(wide) }"
    model = model_text.parse(graph, shape=np.array([4]))
    how = [
        cli.plan(model, "--target", target, *flags)["nodes"][0]["how"]
        for flags in ([], ["--set", "dim.N=4"])
    ]
    assert how == ["native", "skipped"]


@pytest.mark.parametrize("command", ["bench", "compare"])
def test_generated_inputs_have_the_first_size(tmp_path, command):
    result = cli.backplane(command, model_text.save(tmp_path, SUM), "--set", "dim.batch=5,1")
    assert "x f32[5, 128], z f32[5, 1]" in result.stderr
