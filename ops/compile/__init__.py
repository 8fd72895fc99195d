"""Compiles a model for its input shapes into a program, and caches programs."""
