"""The built-in whole-brain model: find the brain, label it at 1 mm, check the result."""
