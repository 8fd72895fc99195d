"""The LivePortrait engine."""
