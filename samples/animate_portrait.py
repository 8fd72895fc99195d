"""Animate a portrait with a clip, and pose it by hand."""

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners import Animator

files = fetch(load_config("samples"), ["portrait.png", "driving.mp4"])
animator = Animator(engine="mesh")

result = animator.animate(files["portrait.png"], files["driving.mp4"], "animated.mp4", duration=2)
print(f"{result.output}: {result.frames} frames of {result.width}x{result.height}")

animator.edit(files["portrait.png"], "asleep.png", roll=8, eyes=0)
