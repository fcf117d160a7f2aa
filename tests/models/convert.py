"""Makes the f16, int8, 4-bit and fused forms of a model with ONNX Runtime's tools, as users do."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel


def to_f16(source: Path, file: Path) -> None:
    """Keeps the inputs and outputs in f32, and puts the weights in a file beside the model."""
    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, file, save_as_external_data=True, location=f"{file.name}.data")


@contextmanager
def _prepared(source: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder) / "prepared.onnx"
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        yield prepared


def to_dynamic_int8(source: Path, file: Path) -> None:
    with _prepared(source) as prepared:
        quantization.quantize_dynamic(prepared, file, weight_type=quantization.QuantType.QInt8)


def to_fused(source: Path, file: Path) -> None:
    """With com.microsoft's attention, GELU and norm ops in place of their parts."""
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(file))


def to_4_bit(source: Path, file: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[dict[str, Any]]) -> None:
        self.batches = iter(batches)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.batches, None)


def to_qdq(
    source: Path, file: Path, batches: Iterable[dict[str, Any]], per_channel: bool = True
) -> None:
    """u8 activations and i8 weights, calibrated on `batches`."""
    with _prepared(source) as prepared:
        quantization.quantize_static(
            prepared,
            file,
            _Batches(batches),
            per_channel=per_channel,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
