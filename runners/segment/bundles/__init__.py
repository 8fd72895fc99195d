"""Turns a MONAI bundle into a model folder. Only this package needs torch and MONAI.

config.py       reads the bundle's configs as data
transforms.py   translates its preprocessing into steps
translation.py  translates the rest, and makes the `[segment]` table
network.py      builds the network and exports it
check.py        compares the result with MONAI
importer.py     all of these in turn
"""

from .config import parse_settings
from .importer import ImportedBundle, import_bundle

__all__ = ["ImportedBundle", "import_bundle", "parse_settings"]
