"""The optimiser of model files, and the trial runs that check its results."""
