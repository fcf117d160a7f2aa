"""Serve an ONNX model under Triton Inference Server, which joins requests into batches."""

import argparse
import os
import signal
import sys
import sysconfig
from pathlib import Path
from typing import Any

import backplane
import numpy as np
from numpy.typing import NDArray
from pytriton.exceptions import PyTritonError
from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

Arrays = dict[str, NDArray[Any]]


def describe(port: backplane.Port) -> Tensor:
    """Triton leaves the batch out of a shape, and writes -1 for a size that varies."""
    shape = port.shape
    if shape is None or len(shape) < 2 or isinstance(shape[0], int):
        sys.exit(
            f"error: '{port.name}' has shape {shape}; it needs a free batch, and one more axis"
        )
    dtype = backplane.Tensor.empty(port.dtype, [1]).numpy().dtype.type
    sizes = tuple(size if isinstance(size, int) else -1 for size in shape[1:])
    return Tensor(name=port.name, dtype=dtype, shape=sizes)


def infer(program: backplane.Program, requests: list[Arrays]) -> list[Arrays]:
    """One run for the batch. Triton joins only requests whose rows have the same shapes."""
    inputs = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
    ends = np.cumsum([len(next(iter(each.values()))) for each in requests])
    responses: list[Arrays] = [{} for _ in requests]
    for port, output in zip(program.model.outputs, program.run(inputs), strict=True):
        if output.shape[0] != ends[-1]:
            raise ValueError(f"'{port.name}' has {output.shape[0]} rows for a batch of {ends[-1]}")
        for response, rows in zip(responses, np.split(output.numpy(), ends[:-1]), strict=True):
            response[port.name] = rows
    return responses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="an ONNX file")
    parser.add_argument("--name", default="model", help="what clients call it")
    parser.add_argument("--device", default="", help="such as cuda,cpu")
    parser.add_argument("--address", default="127.0.0.1", help="where to listen")
    parser.add_argument("--port", type=int, default=8000, help="for HTTP")
    parser.add_argument("--grpc-port", type=int, default=8001)
    parser.add_argument("--batch", type=int, default=32, help="the most rows in a batch")
    parser.add_argument("--delay", type=float, default=2, help="milliseconds to wait for more rows")
    arguments = parser.parse_args()

    program = backplane.Runtime().compile(arguments.model, arguments.device)
    inputs = [describe(port) for port in program.model.inputs]
    outputs = [describe(port) for port in program.model.outputs]
    batcher = DynamicBatcher(max_queue_delay_microseconds=round(arguments.delay * 1000))
    config = TritonConfig(
        http_address=arguments.address,
        http_port=arguments.port,
        grpc_address=arguments.address,
        grpc_port=arguments.grpc_port,
        allow_metrics=False,
    )
    # Triton's Python back end links to libpython, which a conda or pyenv Python keeps to itself.
    folders = [os.environ.get("LD_LIBRARY_PATH"), sysconfig.get_config_var("LIBDIR")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    # The server is a child process, which must stop when this one does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Triton(config=config) as triton:
        triton.bind(
            model_name=arguments.name,
            infer_func=lambda requests: infer(program, requests),
            inputs=inputs,
            outputs=outputs,
            config=ModelConfig(max_batch_size=arguments.batch, batcher=batcher),
        )
        triton.run()  # Returns when the model is loaded.
        print(
            f"Serving '{arguments.name}' at http://{arguments.address}:{arguments.port}", flush=True
        )
        triton.serve()


if __name__ == "__main__":
    try:
        main()
    except (OSError, backplane.Error, PyTritonError) as error:
        sys.exit(f"error: {error}")
