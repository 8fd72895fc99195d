"""Turns a model's name, its TOML file or an nnU-Net folder into a `Recipe`."""

from .finding import resolve_model
from .recipe import Recipe, load_recipe

__all__ = ["Recipe", "load_recipe", "resolve_model"]
