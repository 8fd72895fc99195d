"""The voice model takes `SAMPLE_RATE` samples a second, and gives values once every `STEP`."""

SAMPLE_RATE, STEP = 16_000, 320
