"""Backplane under ONNX Runtime, PyTorch and their libraries. Run by ./dev test --hosts."""
