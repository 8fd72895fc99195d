"""Runs a program: its memory, its bound kernels, and checks of the caller's arrays."""
