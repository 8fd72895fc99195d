"""What `Animator.animate` reports."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Animation:
    """A summary of a finished animation. Times are seconds on the input's own clock."""

    output: Path | None
    """None if the result went into a file object."""
    engine: str
    device: str
    frames: int
    width: int
    height: int
    duration: float
    faces: int
    no_driving_face: list[tuple[float, float]]
    """Where the last motion was held."""
    no_source_face: list[tuple[float, float]]
    """Where a source video was left as it is."""
    cut_short_at: float | None
    """How far a truncated input could be read."""
    dropped_frames: int
    """Frames of a camera or a pipe that were skipped to keep up."""
    elapsed: float
    stage_seconds: dict[str, float]
    """Time spent to decode, track, render and encode. The stages overlap."""


def described(result: Animation) -> str:
    """Describe a result in one line: its name, size and length, and how fast it was made."""
    size = f"{result.width}x{result.height}"
    if result.duration:
        pace = result.frames / result.elapsed
        speed = f"{pace:.0f} frames a second" if pace >= 2 else f"{1 / pace:.1f} s a frame"
        size += f", {result.frames} frames, {result.duration:.2f} s (made at {speed})"
    return f"{result.output}: {size}"
