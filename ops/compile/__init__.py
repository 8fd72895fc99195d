"""From a model and its input shapes to a program, and the cache of programs."""
