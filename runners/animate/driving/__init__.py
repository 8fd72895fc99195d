"""Where motion comes from: footage of a face, or a file of motion measured earlier."""
