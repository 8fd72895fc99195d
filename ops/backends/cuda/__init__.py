"""The CUDA back end. See docs/cuda.md."""
