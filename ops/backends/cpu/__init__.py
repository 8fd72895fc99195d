"""The CPU device and its C++ kernels. Private."""
