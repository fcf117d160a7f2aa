"""Run ONNX models and single ops on whichever accelerators are present."""

from backplane._errors import Error, Status
from backplane._native import (
    Builder,
    Cancel,
    Context,
    Device,
    MemoryUsage,
    Model,
    ModelInfo,
    Plan,
    PlanNode,
    Port,
    Profile,
    Program,
    RaggedTensor,
    Runtime,
    Tensor,
    __version__,
    from_dlpack,
)

__all__ = [
    "Builder",
    "Cancel",
    "Context",
    "Device",
    "Error",
    "MemoryUsage",
    "Model",
    "ModelInfo",
    "Plan",
    "PlanNode",
    "Port",
    "Profile",
    "Program",
    "RaggedTensor",
    "Runtime",
    "Status",
    "Tensor",
    "__version__",
    "from_dlpack",
]
