"""ONNX graphs: reading, editing and shape inference. Slow to import."""
