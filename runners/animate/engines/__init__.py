"""The ways to draw a moving face. Each has a folder here, and a line in `registry.py`."""
