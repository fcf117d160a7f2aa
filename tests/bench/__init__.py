"""Times Backplane beside ONNX Runtime and OpenVINO. `./dev bench --help` lists the options."""
