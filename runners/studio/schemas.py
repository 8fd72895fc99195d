"""The JSON of the routes. It is public: fields may be added, but none may go or change."""

import dataclasses
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, get_type_hints

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, create_model

from ..animate.options import Controls, Options
from ..segment.options import EXTRAS, SegmentOptions


class StrictRequest(BaseModel):
    # The limit also refuses lone surrogates, which no answer could quote.
    model_config = ConfigDict(extra="forbid", str_max_length=1000)

    def given(self) -> dict[str, Any]:
        """Return only the fields that the request has set."""
        return self.model_dump(exclude_unset=True)


def _fields(group: type[Any]) -> dict[str, Any]:
    """Describe a dataclass of options as `create_model` takes them."""
    types, options = get_type_hints(group), dataclasses.fields(group)
    return {
        o.name: (types[o.name], Field(o.default, description=o.metadata["help"])) for o in options
    }


_ANIMATION = _fields(Options) | _fields(Controls)
# The command also takes paths for these two, which a request must not name.
_ANIMATION["audio"] = (
    Literal["driving", "source", "none"],
    Field("driving", description="Whose sound to take if both have any."),
)
_ANIMATION["background"] = (
    str | None,
    Field(None, description="none, or a colour as #rrggbb.", pattern="^(none|#[0-9a-fA-F]{6})$"),
)
_EXTRAS = {name: field for name, field in _fields(SegmentOptions).items() if name in EXTRAS}

if TYPE_CHECKING:
    AnimationOptions = StrictRequest
    SegmentExtras = StrictRequest
else:
    AnimationOptions = create_model("AnimationOptions", __base__=StrictRequest, **_ANIMATION)
    SegmentExtras = create_model("SegmentExtras", __base__=StrictRequest, **_EXTRAS)


class PortraitRequest(StrictRequest):
    source: str = Field(description="The id of a portrait.")
    background: str | None = Field(
        None, description="The id of a picture to put behind it. A colour goes in `options`."
    )
    engine: str = Field("auto", description="As `animate --engine` takes it.")
    options: AnimationOptions = Field(
        default_factory=AnimationOptions, description="The flags of `animate`, with underscores."
    )


class AnimateRequest(PortraitRequest):
    driving: str | None = Field(
        None,
        description="The id of a clip, a sound file, a picture or a motion file. "
        "Without it, pose by hand or give the option `idle`.",
    )


class SegmentRequest(SegmentExtras):
    scan: str = Field(description="The id of a scan or of a zipped DICOM series.")
    model: str = Field("auto", description="`auto` or a built-in name, never a path.")
    series: str | None = Field(None, description="As `segment --series` takes it.")
    format: Literal["nii.gz", "nii", "mgz", "seg.nrrd", "nrrd", "mha", "dcm"] = "nii.gz"
    rtstruct: bool = Field(False, description="Also write contours for a DICOM scan, as RTSTRUCT.")


class TakeRequest(StrictRequest):
    container: Literal["webm", "mp4"]
    device: Literal["camera", "microphone"] = "camera"


class ErrorLine(BaseModel):
    error: str = Field(description="One line that names the input and the cause.")


class FileInfo(BaseModel, frozen=True):
    id: str
    name: str
    bytes: int


class FoundFaces(BaseModel):
    width: int
    height: int
    still: bool = Field(description="False for a video, whose first frame is described.")
    boxes: list[tuple[int, int, int, int]] = Field(
        description="Left, top, right and bottom of faces 1, 2 and so on, from the left."
    )
    largest: int | None = Field(description="The number of the face that is taken by default.")


class JobMessage(BaseModel):
    level: Literal["note", "warning"]
    text: str


class JobProgress(BaseModel):
    stage: str
    done: int
    total: int | None
    seconds_left: float | None = Field(description="Of this stage, once it can be estimated.")


class JobInfo(BaseModel):
    id: str
    kind: Literal["animate", "segment", "take"] = Field(
        description="A take is what the page's webcam or microphone recorded, as the file `take`."
    )
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    request: dict[str, Any] = Field(description="The body that started it, as it was given.")
    command: str = Field(description="The command line that does the same.")
    inputs: dict[str, FileInfo] = Field(
        description="`source`, `driving` and `background`, or `scan`, as the command names them."
    )
    state: Literal["queued", "running", "done", "failed"] = "queued"
    progress: JobProgress | None = None
    messages: list[JobMessage] = []
    error: str | None = None
    files: dict[str, FileInfo] = Field(
        default={}, description="The outputs by kind, once it is done."
    )
    summary: dict[str, Any] | None = Field(
        default=None, description="As the command's `--json` has it."
    )


class StorageInfo(BaseModel):
    folder: str = Field(description="Where results are kept.")
    bytes: int = Field(description="What they take there, with their inputs.")


class ControlInfo(BaseModel):
    name: str
    help: str
    least: float
    most: float
    default: float | None


class SegmentModelInfo(BaseModel):
    name: str
    title: str
    licence: str
    state: str = Field(description="Whether its weights are there, as `voxwarp models` says it.")


class StudioInfo(BaseModel):
    version: str
    max_upload_bytes: int
    engines: list[str]
    controls: list[ControlInfo]
    models: list[SegmentModelInfo]
