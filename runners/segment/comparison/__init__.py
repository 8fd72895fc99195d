"""Scores labels against reference labels.

pairing.py   which file of one folder goes with which of the other
inputs.py    reads two label files onto one grid, with the same meaning of each number
scores.py    the figures of each label, and their means
"""

from .scores import compare

__all__ = ["compare"]
