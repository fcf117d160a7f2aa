"""ONNX's own cases for an op pass on a device that has only the op's parts."""

import functools

import pytest
from onnx_suite import cases, runner
from support import cli, library

DECOMPOSED = """
    Attention BatchNormalization Clip Elu GeGLU Gelu Gemm GlobalAveragePool GlobalMaxPool
    GroupNormalization HardSigmoid HardSwish InstanceNormalization LayerNormalization LeakyRelu
    LogSoftmax Mean Mish Neg PRelu Reciprocal Relu RMSNormalization RotaryEmbedding Selu Sigmoid
    Softmax Softsign Sum SwiGLU Swish"""
#: Training is not decomposed, and Log(ReduceSum(...)) rounds a log-probability of -3e-8 to 0.
LEFT_OUT = ("training", "logsoftmax_small_log_probability")


@functools.cache
def f32_cases():
    return [
        case
        for case in cases.load()
        if len(case.model.graph.node) == 1
        and case.inputs
        and case.inputs[0].data_type == 1
        and not any(words in case.name for words in LEFT_OUT)
    ]


@functools.cache
def reference_ops():
    return {row["op"] for row in cli.backplane_json("ops", "reference")["ops"]}


@pytest.mark.parametrize("op", DECOMPOSED.split())
def test_the_parts_of_an_op_give_its_results(op):
    options = {"sim.devices": "1", "sim.ops": ",".join(sorted(reference_ops() - {op}))}
    chosen = [case for case in f32_cases() if case.model.graph.node[0].op_type == op]
    assert chosen
    for case in chosen:
        outputs, plan = library.run_with_plan(
            case.model, case.inputs, device="sim", strict="on", **options
        )
        assert plan["nodes"][0]["how"] in ("decomposed", "skipped", "shape"), case.name
        for got, stored in zip(outputs, case.outputs, strict=True):
            assert runner.difference(got, stored, case) is None, case.name
