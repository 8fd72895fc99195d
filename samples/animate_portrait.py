"""Animate a portrait with a clip, and pose it by hand."""

from PIL import Image

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners import Animator

files = fetch(load_config("samples"), ["portrait.png", "driving.mp4"])
animator = Animator(engine="mesh")

result = animator.animate(files["portrait.png"], files["driving.mp4"], "animated.mp4", duration=2)
print(f"{result.output}: {result.frames} frames of {result.width}x{result.height}")

animator.edit(files["portrait.png"], "asleep.png", roll=8, eyes=0)

puppet = animator.puppet(files["portrait.png"])  # prepared once, for many pictures
for name, controls in {"wink": {"wink": 1}, "doubt": {"brows": -1, "gaze_x": 0.8}}.items():
    Image.fromarray(puppet.draw(**controls)).save(f"{name}.png")
