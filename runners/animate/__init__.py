"""Portrait animation. Its API is in `animator.py` and `puppet.py`."""
