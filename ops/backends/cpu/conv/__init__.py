"""Chooses an algorithm for each convolution, and prepares the arguments of its C++ kernel."""
