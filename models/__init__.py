"""Weights in, plain ONNX graph out: the store, file readers and a builder per network."""
