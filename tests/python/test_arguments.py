"""A wrong argument gets a TypeError or a ValueError that names it."""

import re
from types import SimpleNamespace

import backplane as bp
import numpy as np
import pytest
from backplane import ort
from support import graphs

SOURCE = graphs.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
X = np.ones(2, np.float32)
OFFSETS = np.array([0, 2])

TYPE_ERRORS = {
    "bp.Runtime([1])": "'options'",
    "bp.Runtime({1: 2})": "'options'",
    "bp.Runtime({'threads': None})": "options['threads']",
    "bp.Runtime(log=3)": "'log'",
    "runtime.devices(None)": "'plugin'",
    "runtime.device(0)": "'name'",
    "runtime.report(1)": "'format'",
    "runtime.report(open='yes')": "'open'",
    "runtime.ops(bp.Device())": "'device'",
    "runtime.supports('cpu', 1, [])": "'op'",
    "runtime.supports('cpu', 'Neg', 'f32')": "'dtypes'",
    "runtime.supports('cpu', 'Neg', [np.float32])": "dtypes[0]",
    "runtime.plan(None)": "'model'",
    "runtime.plan(model, target=3)": "'target'",
    "runtime.compile(3)": "'model'",
    "runtime.compile(model, ['cpu'])": "'devices'",
    "runtime.compile(model, options='strict')": "'options'",
    "runtime.op(3, X)": "'name'",
    "runtime.op('Add', X, [1.0])": "inputs[1]",
    "runtime.op('Neg', X, outputs='two')": "'outputs'",
    "runtime.op('Softmax', X, axis=None)": "attributes['axis']",
    "runtime.op('Softmax', X, axis=[1, 'a'])": "attributes['axis']",
    "runtime.op('Elu', X, alpha=1j)": "attributes['alpha']",
    "bp.Model.load(3)": "'path'",
    "bp.Model.parse('model.onnx')": "'data'",
    "bp.Model.parse(SOURCE, 3)": "'folder'",
    "model.select('y')": "'names'",
    "model.select([0])": "names[0]",
    "program.plan().report(None)": "'format'",
    "program.run([X])": "'inputs'",
    "program.run(None)": "'inputs'",
    "program.run({0: X})": "'inputs'",
    "program.run({'x': [1, 2]})": "inputs['x']",
    "program.run({'x': X}, outputs=X.copy())": "'outputs'",
    "program.run({'x': X}, outputs={'y': X})": "'outputs'",
    "program.run({'x': X}, outputs=[3])": "outputs[0]",
    "program.run({'x': X}, keep_on_device='no')": "'keep_on_device'",
    "program.run({'x': X}, wait=None)": "'wait'",
    "program.run({'x': X}, cancel=True)": "'cancel'",
    "bp.Context(model)": "'program'",
    "context.run({'x': X}, trace='t.json')": "'trace'",
    "context.carry(0, 'x')": "'output'",
    "context.carry('y', None)": "'input'",
    "context.use_stream('sim', 0)": "'device'",
    "context.use_stream(bp.Device(), None)": "'stream'",
    "bp.from_dlpack(None)": "'value'",
    "bp.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: 3))": "'value'",
    "bp.from_dlpack(X, 'cpu')": "'runtime'",
    "bp.Tensor.empty(np.float32, [1])": "'dtype'",
    "bp.Tensor.empty('f32', 3)": "'shape'",
    "bp.Tensor.empty('f32', [1.5])": "shape[0]",
    "bp.Tensor.empty('f32', [1], 'cpu')": "'device'",
    "bp.Tensor.load(None)": "'path'",
    "tensor.to('cpu')": "'device'",
    "tensor.copy_from(None)": "'source'",
    "tensor.save(1)": "'path'",
    "tensor.__dlpack__(stream='default')": "'stream'",
    "tensor.__dlpack__(max_version=1)": "'max_version'",
    "tensor.__dlpack__(dl_device='cpu')": "'dl_device'",
    "tensor.__dlpack__(copy=1)": "'copy'",
    "bp.RaggedTensor(None, OFFSETS)": "'values'",
    "bp.RaggedTensor(X, [0, 2])": "'offsets'",
    "bp.RaggedTensor.from_padded(X, 2)": "'lengths'",
    "bp.RaggedTensor(X, OFFSETS).to_padded(0)": "'fill'",
    "bp.RaggedTensor(X, OFFSETS).to(None)": "'device'",
    "ort.InferenceSession(None)": "'path_or_bytes'",
    "ort.InferenceSession(SOURCE, ['CPUExecutionProvider'])": "'sess_options'",
    "ort.InferenceSession(SOURCE, providers='CPUExecutionProvider')": "'providers'",
    "ort.InferenceSession(SOURCE, providers=[3])": "providers[0]",
    "ort.InferenceSession(SOURCE, None, ['cpu'], {})": "'provider_options'",
    "session.run('y', {'x': X})": "'output_names'",
    "session.run(None, [X])": "'input_feed'",
    "session.run(None, {'x': None})": "input_feed['x']",
    "session.run(None, {'x': X}, True)": "'run_options'",
}
VALUE_ERRORS = {
    "bp.Runtime({'threads': -1})": "threads",
    "runtime.device('cpu\\0:7')": "'name'",
    "runtime.device('\\ud800')": "'name'",
    "runtime.report('dot')": "'format'",
    "runtime.op('Neg', X, outputs=0)": "'outputs'",
    "runtime.op('Neg', X, outputs=2**40)": "'outputs'",
    "runtime.op('Softmax', X, axis=2**70)": "attributes['axis']",
    "bp.Model.load('a\\0b')": "'path'",
    "program.run({'x': X, 'z': X})": "'z'",
    "program.run({'x': np.array(['a', 'b'])})": "inputs['x']",
    "program.run({'x': X}, outputs=[None, None])": "'outputs'",
    "program.run({'x': X}, outputs=[np.ones(4, np.float32)[::2]])": "outputs[0]",
    "context.use_stream(bp.Device(), -1)": "'stream'",
    "bp.Tensor.empty('float', [1])": "'dtype'",
    "bp.Tensor.empty('f32', [1, -1])": "shape[1]",
    "bp.Tensor.empty('f32', [1] * 99)": "'shape'",
    "tensor.copy_from(np.ones(3))": "'source'",
    "tensor.__dlpack__(stream=1)": "'stream'",
    "tensor.__dlpack__(stream=-2)": "'stream'",
    "tensor.__dlpack__(max_version=(1,))": "'max_version'",
    "tensor.__array__(np.float64, copy=False)": "'copy'",
    "ort.InferenceSession(SOURCE, None, ['cpu'], [])": "'provider_options'",
    "session.run(['z'], {'x': X})": "'output_names'",
    "session.run(None, {'x': [[1], [2, 3]]})": "input_feed['x']",
}


@pytest.fixture(scope="module")
def names():
    runtime, model = bp.Runtime(), bp.Model.parse(SOURCE)
    program = runtime.compile(model)
    return globals() | {
        "SimpleNamespace": SimpleNamespace,
        "runtime": runtime,
        "model": model,
        "program": program,
        "context": bp.Context(program),
        "tensor": bp.from_dlpack(X.copy()),
        "session": ort.InferenceSession(SOURCE, providers=["cpu"]),
    }


@pytest.mark.parametrize("call", TYPE_ERRORS)
def test_an_argument_of_the_wrong_type_is_named(call, names):
    with pytest.raises(TypeError, match=re.escape(TYPE_ERRORS[call]) + " must be "):
        eval(call, names)


@pytest.mark.parametrize("call", VALUE_ERRORS)
def test_an_argument_with_a_wrong_value_is_named(call, names):
    with pytest.raises(ValueError, match=re.escape(VALUE_ERRORS[call])):
        eval(call, names)
