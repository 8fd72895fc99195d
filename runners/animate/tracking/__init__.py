"""Finds faces in pictures and follows one through a clip.

Pictures are (height, width, 3) uint8 RGB. Pixel centres lie at whole coordinates.
"""

from .face import Face
from .finder import FaceFinder
from .tracker import FaceTracker

__all__ = ["Face", "FaceFinder", "FaceTracker"]
