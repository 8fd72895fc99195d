"""Prepares source frames, smooths the motion and draws the result."""
