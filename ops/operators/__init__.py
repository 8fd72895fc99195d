"""Our operators, of the ONNX domain `voxwarp`: each file has one's schema and NumPy reference.

Optimised graphs store these, so a schema may gain optional attributes but never change meaning.
"""

from . import bias_split_gelu, conv, grid_sample, norm, pool, resize_linear, resize_nearest
from .schema import DOMAIN, VERSION, Operator

__all__ = ["DOMAIN", "OPERATORS", "VERSION", "Operator"]

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for module in (bias_split_gelu, conv, grid_sample, norm, pool, resize_linear, resize_nearest)
    for operator in module.OPERATORS
}
