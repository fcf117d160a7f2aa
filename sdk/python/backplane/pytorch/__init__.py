"""The back end of `torch.compile(model, backend="backplane")`. PyTorch imports it when asked."""

from backplane.pytorch._backend import compile_graph
from backplane.pytorch._report import Fallback, Report, explain

__all__ = ["Fallback", "Report", "compile_graph", "explain"]
