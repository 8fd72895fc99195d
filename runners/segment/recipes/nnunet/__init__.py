"""Reads an nnU-Net v2 results folder as a network and its steps."""

from .folder import config_of, is_results, load_network

__all__ = ["config_of", "is_results", "load_network"]
