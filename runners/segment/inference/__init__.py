"""Runs networks within a memory budget, on a whole volume or over sliding windows."""
