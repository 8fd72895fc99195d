"""An nnU-Net v2 results folder as a network and its steps."""

from .folder import is_results, load_network

__all__ = ["is_results", "load_network"]
