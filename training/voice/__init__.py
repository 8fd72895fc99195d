"""Trains the small network that turns a speech encoder's features into lip shapes.

One filmed speaker (`footage.py`) teaches a larger encoder (`teacher.py`), which then guesses the
lips of many readers. A table of lip shapes (`phonemes.py`) gives a second opinion. The head learns
their mean, from sound that is altered in pitch, room and noise (`examples.py`). See docs/voice.md.
"""
