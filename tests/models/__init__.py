"""Real and tiny ONNX models, for the tests and the benchmark."""
