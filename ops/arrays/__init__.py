"""Kernels on plain arrays that the runners use outside their networks."""
