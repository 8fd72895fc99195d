"""Portrait animation."""
