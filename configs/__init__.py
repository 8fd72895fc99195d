"""A TOML file per model, and the typed reader for them."""

from .model import FileSpec, ModelConfig, config_names, load_config
from .schema import parse_table

__all__ = ["FileSpec", "ModelConfig", "config_names", "load_config", "parse_table"]
