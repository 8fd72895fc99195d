"""Opens the source and the driver of an animation."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ...._common.errors import UsageError
from ..call import Call
from ..driving.driver import Driver
from ..driving.footage import FootageDriver
from ..driving.motion_file import open_recording
from ..driving.recording import RecordedDriver
from ..driving.voice.drivers import IdleDriver, VoiceDriver
from ..media.decode import OnlySound
from ..media.file import InputFile, name_of
from ..media.frame import Still
from ..media.inputs import Input, open_footage, open_input
from ..options import Options
from ..render.background import replaced
from ..render.scenes import SceneBuilder

_WITHOUT_DRIVER = (
    *("face", "stitching", "max_size", "paste_back", "side_by_side", "start", "duration", "audio"),
    *("format", "background", "crop", "crop_scale", "crop_x", "crop_y", "crop_rotation"),
)


def open_source(call: Call, given: Input, *, still_for: str = "") -> SceneBuilder:
    """`still_for` names a use that takes only a still, and may set its eyes and lips later."""
    given, options = open_input(given, "source"), call.options
    if recording := open_recording(given):
        raise UsageError(f"{recording.name}: is a motion file; the portrait comes first")
    footage = open_footage(given, "source", call.rate, exact=True)
    if still_for and not footage.still:
        raise UsageError(f"{footage.name}: is a video, and {still_for} needs a still")
    if options.background is not None:
        if not isinstance(footage, Still):
            raise UsageError(f"{footage.name}: is a video, and --background needs a still")
        footage = replaced(footage, call.background, call.models.finder(call.monitor))
    measured = bool(still_for) or options.measures_openness or call.controls.sets_openness
    measured |= options.region == "lips" and not footage.still
    wanted = (options.crop or measured) and not call.models.settings.animal
    return SceneBuilder(call.engine, call.finder(wanted), options, footage)


def open_driver(call: Call, given: Input | None) -> Driver:
    options = call.options
    if given is None and options.idle is not None:
        options.refuse(["voice"], "needs a driver")
        return IdleDriver(call, options.idle)
    if given is None:
        options.refuse(lambda name: name not in _WITHOUT_DRIVER, "needs a driver")
        return Driver()
    options.refuse(["idle"], "does not go with a driver")
    given = open_input(given, "driving")
    if not options.voice:
        if recording := open_recording(given):
            return RecordedDriver(call, recording)
        with contextlib.suppress(OnlySound):
            return FootageDriver(call, open_footage(given, "driving", call.rate, exact=False))
    if not isinstance(given, InputFile):
        raise UsageError("--voice needs a file with sound as the driver")
    return VoiceDriver(call, given)


def result_name(source: Input, driving: Input | None, options: Options) -> str:
    """Return `SOURCE--DRIVING`, the name of a result that the caller does not name."""
    stems, undriven = [], "edited" if options.idle is None else "idle"
    for given, role in ((source, "source"), (driving, undriven if driving is None else "driving")):
        name = name_of(given) or role
        stem = "pipe" if name == "-" else re.sub("[:<>]", "", Path(name).stem)
        stems.append(os.fsencode(stem)[:100].decode(errors="ignore"))
    return "--".join(stems)
