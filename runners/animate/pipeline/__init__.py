"""Runs one animation from its inputs to its frames."""
