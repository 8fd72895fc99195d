"""Reads an nnU-Net v2 results folder as a network and its steps."""
