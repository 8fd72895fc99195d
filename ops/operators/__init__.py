"""Our operators, of the ONNX domain `voxwarp`: each file has one's schema and NumPy reference.

Optimised graphs store these, so a schema may gain optional attributes but never change meaning.
"""

import importlib
import pkgutil

from .schema import DOMAIN, VERSION, Operator

__all__ = ["DOMAIN", "OPERATORS", "VERSION", "Operator"]

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for operator in getattr(importlib.import_module(module.name), "OPERATORS", ())
}
