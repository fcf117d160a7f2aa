"""Profiles: their shapes, counts and sums. No time is held against a limit."""

import json

import backplane
import numpy as np
import pytest
from support import cli, graphs

LAYER = """g (float[4,8] x, float[8,6] w) => (float[4,6] y) { p = MatMul(x, w) y = Cos(p) }"""
LOOP = """g (float[4,4] x) => (float[4,4] y) <int64 n = {5}> {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[4,4] v) => (bool d, float[4,4] w) {
        d = Identity(c) w = MatMul(v, x) }> }"""
SIM = ["--device", "sim", "--set", "sim.devices=1"]


def traced(model, inputs):
    program = backplane.Runtime().compile(backplane.Model.parse(model.SerializeToString()))
    context = backplane.Context(program)
    names = [port.name for port in model.graph.input]
    context.run(dict(zip(names, inputs, strict=True)), trace=True)
    return context


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "expected"),
    [
        ("MatMul", [(3, 1, 4, 5), (2, 5, 6)], {}, 3 * 2 * 4 * 5 * 6),
        ("Gemm", [(5, 4), (5, 6)], {"transA": 1}, 4 * 5 * 6),
        ("Conv", [(2, 4, 8, 8), (6, 2, 3, 3)], {"group": 2}, 2 * 6 * 6 * 6 * 2 * 9),
        ("ConvTranspose", [(1, 4, 5, 5), (4, 3, 2, 2)], {"strides": [2, 2]}, 25 * 4 * 3 * 4),
        ("Attention", [(2, 4, 3, 8), (2, 2, 7, 8), (2, 2, 7, 6)], {}, 2 * 4 * 3 * 7 * (8 + 6)),
        ("GRU", [(7, 2, 5), (1, 12, 5), (1, 12, 4)], {"hidden_size": 4}, 7 * 2 * 12 * (5 + 4)),
        ("Einsum", [(3, 4, 4), (3, 4, 5)], {"equation": "...ii,...ij->...j"}, 3 * 4 * 5),
        ("Add", [(3, 4), (3, 4)], {}, 0),
    ],
)
def test_multiply_adds_are_those_of_the_direct_method(op, shapes, attributes, expected):
    operands = [graphs.floats(*shape) for shape in shapes]
    model, inputs = graphs.single(op, operands, 23, **attributes)
    assert traced(model, inputs).profile().multiply_adds == expected


def test_a_loop_s_kernel_is_one_row_and_added_runs_are_averaged():
    context = traced(graphs.parse(LOOP), [graphs.floats(4, 4)])
    profile = context.profile()
    context.run({"x": graphs.floats(4, 4)}, trace=True)
    profile.add(context.profile())
    report = json.loads(profile.report("json"))
    (row,) = [row for row in report["profile"] if row["op"] == "MatMul"]
    assert (row["calls"], row["multiply_adds"], row["bytes"]) == (5, 5 * 64, 5 * 3 * 64)
    assert (report["traced_runs"], report["multiply_adds"]) == (2, 5 * 64)
    assert "f32[4, 4], f32[4, 4] -> f32[4, 4]" in str(profile)


def test_a_lookup_counts_only_the_rows_that_it_reads():
    model, inputs = graphs.single("Gather", [graphs.floats(1000, 16), np.array([3, 5])], variable=2)
    rows = json.loads(traced(model, inputs).profile().report("json"))["profile"]
    assert [row["bytes"] for row in rows if row["op"] == "Gather"] == [128 + 16 + 128]


def test_the_cost_of_tracing_comes_off_but_a_kernel_s_own_time_does_not():
    profile = traced(graphs.parse(LOOP), [graphs.floats(4, 4)]).profile()

    def times(untraced_ms):
        return json.loads(profile.report("json", untraced_ms=untraced_ms))["profile"]

    rows = times(0)
    whole, quickest = sum(row["ms"] for row in rows), min(r["ms"] / r["calls"] for r in rows)
    assert times(2 * whole) == rows
    assert sum(row["ms"] for row in times(whole - quickest)) == pytest.approx(whole - quickest)
    assert all(0 < row["ms"] < row["traced_ms"] for row in times(1e-9))


@pytest.mark.parametrize("flags", [[], SIM])
def test_bench_gives_a_profile_and_a_trace(tmp_path, flags):
    model, trace = cli.model_file(graphs.parse(LAYER), tmp_path), tmp_path / "trace.json"
    report = cli.backplane_json("bench", model, "--profile", "--trace", trace, *flags)
    rows = report["profile"]
    assert [row["ms"] for row in rows] == sorted((row["ms"] for row in rows), reverse=True)
    assert {row["op"] for row in rows} == {"MatMul", "Cos", "(core)", *["copy"] * bool(flags)}
    assert sum(op["ms"] for op in report["ops"]) == pytest.approx(sum(row["ms"] for row in rows))
    assert (report["multiply_adds"], report["runs"]) == (4 * 8 * 6, 20)
    document = json.loads(trace.read_text())
    (product,) = [e["args"] for e in document["traceEvents"] if e["args"].get("op") == "MatMul"]
    assert (product["inputs"], product["outputs"]) == (["f32[4, 8]", "f32[8, 6]"], ["f32[4, 6]"])
    assert document["version"] == 1
    assert cli.backplane("bench", model, "--profile", *flags).stdout.count("GFLOP/S") == 2
