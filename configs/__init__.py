"""A TOML file per model, and its typed schema."""
