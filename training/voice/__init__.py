"""Trains the small network that turns a speech encoder's features into lip shapes.

It learns from one filmed speaker (`footage.py`) and from synthetic voices whose phonemes are known
(`babble.py`), both altered in pitch, room and noise (`examples.py`). See docs/voice.md.
"""
