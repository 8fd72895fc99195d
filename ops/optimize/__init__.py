"""The optimiser of model files."""
