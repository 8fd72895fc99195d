"""ONNX graphs: reading, editing, and cutting into programs. Private, and slow to import."""
