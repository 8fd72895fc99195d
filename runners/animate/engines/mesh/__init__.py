"""The mesh engine: a tracked face moved like a puppet, with no weights but the tracker's.

Most lengths are in face sizes: one is about the distance from forehead to chin. Each file's tuned
numbers stand at its top, grouped by unit. A pair that is passed to `ramp` gives the value at which
an effect is absent, and then the value at which it is complete.
"""
