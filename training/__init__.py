"""Trains the built-in `brain` model. Run `python -m training --help` in a checkout."""
