"""What every layer shares: programs, the device protocol, ONNX Runtime and the machine."""
