"""The studio's routes. Those under /api are public, and their docstrings go into OpenAPI."""

import contextlib
import dataclasses
import json
from collections.abc import Awaitable
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import (
    APIRouter,
    Depends,
    FastAPI,
    Header,
    Query,
    Request,
    WebSocket,
    WebSocketDisconnect,
)
from fastapi.encoders import jsonable_encoder
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.requests import HTTPConnection

from ..._common.progress import Monitor
from ...configs import config_names, load_config
from ...models import store
from ..animate.engines.registry import ENGINES
from ..animate.options import Controls
from ..segment.cohort import review
from ..segment.runner import voxwarp_version
from . import schemas
from .animation import AnimationService, jpeg, png, thumbnail
from .failures import explained, new_app
from .files import FileStore, StoredFile
from .guard import MAX_UPLOAD_BYTES, UPLOAD_PATH
from .jobs import JobBoard
from .live import LiveSession
from .reports import Activity, collecting
from .segmentation import SegmentationService
from .takes import receive_take

_PAGE = Path(__file__).with_name("page")
# An upload is never served as anything that a browser would run.
_MEDIA_TYPES = {f".{kind}": f"image/{kind}" for kind in ("png", "gif", "webp")}
_MEDIA_TYPES |= {".jpg": "image/jpeg", ".mp4": "video/mp4", ".webm": "video/webm"}
_BYTES = "application/octet-stream"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_TEXT = {"schema": {"type": "string"}}
_DESCRIPTION = (
    "Upload a file, start a job with its id, ask for the job until it is done, and download its "
    "files. The WebSocket `/api/live` animates a camera's frames; see docs/studio.md. Send the "
    "key of the printed address with each request, as `Authorization: Bearer KEY`."
)


class Workshop:
    """The workshop holds all that the routes work with."""

    def __init__(self, files: FileStore, jobs: JobBoard) -> None:
        self.files, self.jobs = files, jobs
        self.activity = Activity()
        self.animation = AnimationService(files, self.activity)
        self.segmentation = SegmentationService(files)


async def _workshop(connection: HTTPConnection) -> Workshop:
    return connection.app.state.workshop


Shop = Annotated[Workshop, Depends(_workshop)]
api = APIRouter(responses={"4XX": {"model": schemas.ErrorLine, "description": "What is wrong"}})


def _gives(media_type: str, **more: Any) -> dict[str, Any]:
    content = {"content": {media_type: _BINARY}, **more}
    return {"response_class": Response, "responses": {200: content}}


@api.get("/api/studio", response_model=schemas.StudioInfo)
def describe_studio() -> dict[str, Any]:
    """The version, the upload limit, and what can be chosen."""
    controls = []
    for field in dataclasses.fields(Controls):
        least, most = field.metadata["limits"]
        about = {"name": field.name, "help": field.metadata["help"], "default": field.default}
        controls.append(about | {"least": least, "most": most})
    configs = map(load_config, config_names("segment"))
    return {
        "version": voxwarp_version(),
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "engines": ["auto", *ENGINES],
        "controls": controls,
        "models": [vars(config) | {"state": store.state(config)} for config in configs],
    }


@api.post(
    UPLOAD_PATH,
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": {_BYTES: _BINARY}}},
)
async def upload_file(
    name: Annotated[str, Query(max_length=1000, description="A scan's suffix tells its format.")],
    request: Request,
    shop: Shop,
) -> schemas.FileInfo:
    """Store the request's body, which is the file itself and not a form."""
    return await shop.files.receive(name, request.stream())


@api.post("/api/samples/{name}", status_code=201)
def add_sample(
    name: Literal["portrait.png", "driving.mp4", "scan.nii.gz"], shop: Shop
) -> schemas.FileInfo:
    """Add a sample as if it had been uploaded. It is fetched on first use."""
    with shop.activity.watched() as progress:
        path = store.fetch(load_config("samples"), [name], monitor=Monitor(progress))[name]
    return shop.files.add(StoredFile.at(path))


@api.get("/api/files/{id}", **_gives(_BYTES))
def download_file(id: str, shop: Shop) -> Response:
    """An upload, or a job's output."""
    file = shop.files[id]
    kind = _MEDIA_TYPES.get(file.path.suffix.lower(), _BYTES)
    return FileResponse(file.path, media_type=kind, filename=file.name)


@api.get("/api/files/{id}/picture", **_gives("image/jpeg"))
def show_picture(id: str, shop: Shop) -> Response:
    """A picture or a clip's first frame, upright and at most 1024 pixels a side."""
    return Response(thumbnail(shop.files[id]), media_type="image/jpeg")


@api.get("/api/files/{id}/faces")
def find_faces(id: str, shop: Shop) -> schemas.FoundFaces:
    """The faces of a portrait, numbered as the option `face` counts them."""
    return shop.animation.faces(shop.files[id])


_POSE_HEADERS = {
    "Voxwarp-Command": {"description": "The command for full size, percent-encoded.", **_TEXT},
    "Voxwarp-Messages": {"description": "Notes and warnings as JSON, percent-encoded.", **_TEXT},
    "Voxwarp-Inputs": {"description": "The command's files as JSON, percent-encoded.", **_TEXT},
}


@api.post("/api/pose", **_gives("image/jpeg", headers=_POSE_HEADERS))
def draw_pose(
    request: schemas.PortraitRequest, shop: Shop, accept: Annotated[str, Header()] = ""
) -> Response:
    """Draw a still portrait from the controls in `options`, at most 1024 pixels a side.

    The portrait stays prepared, so further calls with other controls are quick. A picture with
    transparency comes as a PNG if `Accept` names that, and otherwise on white.
    """
    messages: list[schemas.JobMessage] = []
    with collecting(messages, shop.files):
        picture, command, inputs = shop.animation.pose(request)
    texts = command, *map(json.dumps, jsonable_encoder([messages, inputs]))
    headers = {name: quote(text) for name, text in zip(_POSE_HEADERS, texts, strict=True)}
    if picture.shape[2] == 4 and "image/png" in accept:
        return Response(png(picture), headers=headers, media_type="image/png")
    return Response(jpeg(picture), headers=headers, media_type="image/jpeg")


@api.post("/api/animate", status_code=202)
def start_animation(request: schemas.AnimateRequest, shop: Shop) -> schemas.JobInfo:
    """Start what `animate` does. The job's one file is `animation`."""
    return shop.jobs.start(*shop.animation.order(request))


@api.post("/api/segment", status_code=202)
def start_segmentation(request: schemas.SegmentRequest, shop: Shop) -> schemas.JobInfo:
    """Start what `segment --preview` does.

    The job's files are `labels`, `volumes`, `record`, `slicer`, `itksnap`, `preview` and the extras
    that were asked for, with folders as a zip. `slices` is for the page, and its format may change.
    """
    return shop.jobs.start(*shop.segmentation.order(request))


@api.get("/api/jobs")
def list_jobs(shop: Shop) -> list[schemas.JobInfo]:
    """Every job, with the results that earlier runs of the studio kept, the oldest first."""
    return shop.jobs.listed()


@api.get("/api/jobs/{id}")
def show_job(id: str, shop: Shop) -> schemas.JobInfo:
    """Its progress, and at the end its files or its error."""
    return shop.jobs[id]


@api.delete("/api/jobs/{id}", status_code=204)
def remove_job(id: str, shop: Shop) -> None:
    """Cancel a job if it has not ended, and delete it with its outputs. This can't be undone."""
    shop.jobs.remove(id)


@api.get("/api/storage")
def describe_storage(shop: Shop) -> schemas.StorageInfo:
    """The folder in which results are kept, and how much they take."""
    return schemas.StorageInfo(folder=str(shop.jobs.results.path), bytes=shop.jobs.results.size())


@api.get("/api/activity")
async def list_activity(shop: Shop) -> list[schemas.JobProgress]:
    """The progress of slow work that is no job, such as a download for the first preview."""
    return shop.activity.current()


@api.websocket("/api/live")
async def live(socket: WebSocket, shop: Shop) -> None:
    await _converse(socket, shop, LiveSession(socket, shop.animation, shop.files).run())


@api.websocket("/api/takes")
async def record_take(
    socket: WebSocket, request: Annotated[schemas.TakeRequest, Query()], shop: Shop
) -> None:
    await _converse(socket, shop, receive_take(socket, request, shop.jobs))


async def _converse(socket: WebSocket, shop: Workshop, talk: Awaitable[None]) -> None:
    """Accept a socket, and tell its other side of any failure in `talk`."""
    await socket.accept()
    try:
        await talk
    except WebSocketDisconnect:
        pass
    except Exception as error:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # it may have left meanwhile
            await socket.send_json({"error": shop.files.reworded(explained(error)[1])})
            await socket.close()


def create_app(files: FileStore, jobs: JobBoard) -> FastAPI:
    app = new_app(
        files.reworded,
        title="voxwarp studio",
        version=voxwarp_version(),
        description=_DESCRIPTION,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.workshop = Workshop(files, jobs)
    app.include_router(api)
    app.add_route("/", lambda _: FileResponse(_PAGE / "index.html"), include_in_schema=False)
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.mount("/review", StaticFiles(directory=Path(review.__file__).parent))
    return app
