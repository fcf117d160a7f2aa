"""From Dynamo's graph to a callable: options, gradients, and lowering to ATen ops."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from backplane import Runtime
from backplane.pytorch import _report
from backplane.pytorch._decompose import decompositions
from backplane.pytorch._partition import partition
from backplane.pytorch._report import Fallback

_log = logging.getLogger("backplane.pytorch")
_GRADIENTS = Fallback("the whole graph", "it needs gradients; call it under torch.no_grad()")


@functools.cache
def _runtime(options: tuple[tuple[str, Any], ...]) -> Runtime:
    """Graphs with equal options share a runtime, and so its threads."""
    return Runtime(dict(options))


def _needs_gradients(module: fx.GraphModule) -> bool:
    """Whether autograd records an op. A graph may turn that on or off for itself."""
    computed = [node for node in module.graph.nodes if node.op != "placeholder"]
    values = tree_leaves([node.meta.get("example_value") for node in computed])
    return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in values)


def _weight_positions() -> set[int]:
    """The inputs of the graph being compiled that belong to modules, and that it only reads."""
    facts = TracingContext.get().fw_metadata
    written = {index for index, each in enumerate(facts.input_info) if each.mutates_data}
    return set(facts.static_input_indices) - written


def _reporting(function: Callable[..., Any], fallbacks: list[Fallback]) -> Callable[..., Any]:
    for fallback in dict.fromkeys(fallbacks):
        _log.info("left to PyTorch: %s", fallback)

    def run(*args: Any) -> Any:
        if report := _report.current.get():
            report.fallbacks += fallbacks
        return function(*args)

    return run


def _boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    """In AOTAutograd's convention, which is one list of arguments."""

    def run(args: list[Any]) -> Any:
        return function(*args)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile` calls for each graph. Inductor's modes only tune, and are ignored."""
    settings = {"threads": torch.get_num_threads(), **(options or {})}
    weights = settings.pop("weights", "constant")
    if weights not in ("constant", "live"):
        raise ValueError(f"the option 'weights' is {weights!r}; it takes 'constant' or 'live'")
    runtime = _runtime(tuple(sorted(settings.items())))
    if _needs_gradients(module):
        return _reporting(module.forward, [_GRADIENTS])

    def for_inference(aten: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        constant = _weight_positions() if weights == "constant" else set()
        # The converters make real tensors, which tracing would turn into fake ones.
        with _disable_current_modes():
            return _boxed(_reporting(*partition(aten, constant, runtime)))

    def for_training(aten: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return _boxed(_reporting(aten.forward, [_GRADIENTS]))

    lower = aot_autograd(
        fw_compiler=for_training, inference_compiler=for_inference, decompositions=decompositions()
    )
    return lower(module, example_inputs)
