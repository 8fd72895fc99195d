"""Makes a face's motion from speech, or from nothing at all for a face that only waits."""
