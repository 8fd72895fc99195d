"""Push frames one at a time, as a video call would, and get the portrait back for each."""

import cv2

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners import Animator

files = fetch(load_config("samples"), ["portrait.png", "driving.mp4"])
stream = Animator(engine="mesh").stream(files["portrait.png"], fps=30)

camera = cv2.VideoCapture(str(files["driving.mp4"]))  # cv2.VideoCapture(0) is a webcam
for number in range(30):
    working, frame = camera.read()
    if not working:
        break
    picture = stream.push(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    if number % 10 == 0:
        cv2.imwrite(f"frame{number}.png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
