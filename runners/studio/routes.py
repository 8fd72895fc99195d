"""The studio's routes. Those under /api are public, and their docstrings go into OpenAPI."""

import contextlib
import dataclasses
import json
import logging
import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Query, Request, WebSocket, WebSocketDisconnect
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

from ..._common.errors import VoxwarpError
from ..._common.progress import Monitor
from ...configs import config_names, load_config
from ...models import store
from ..animate.engines.registry import ENGINES
from ..animate.options import Controls
from ..segment.cohort import review
from ..segment.runner import voxwarp_version
from . import schemas
from .activity import Activity
from .animation import AnimationService, thumbnail
from .files import FileStore, StoredFile, UnknownId
from .guard import MAX_UPLOAD_BYTES, UPLOAD_PATH
from .jobs import JobBoard
from .live import LiveSession
from .messages import collecting
from .segmentation import SegmentationService
from .takes import Container, receive_take

_PAGE = Path(__file__).with_name("page")
mimetypes.add_type("text/javascript", ".js")  # The Windows registry often calls it plain text.
# An upload is never served as anything that a browser would run.
_MEDIA_TYPES = {f".{kind}": f"image/{kind}" for kind in ("png", "gif", "webp")}
_MEDIA_TYPES |= {".jpg": "image/jpeg", ".mp4": "video/mp4", ".webm": "video/webm"}
_BYTES = "application/octet-stream"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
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


@api.get("/api/studio")
def describe_studio() -> schemas.StudioInfo:
    """The version, the upload limit, and what can be chosen."""
    controls = [
        schemas.ControlInfo(
            name=field.name,
            help=field.metadata["help"],
            least=field.metadata["limits"][0],
            most=field.metadata["limits"][1],
            default=getattr(Controls(), field.name),
        )
        for field in dataclasses.fields(Controls)
    ]
    models = [
        schemas.SegmentModelInfo(
            name=c.name, title=c.title, licence=c.licence, state=store.state(c)
        )
        for c in map(load_config, config_names("segment"))
    ]
    return schemas.StudioInfo(
        version=voxwarp_version(),
        max_upload_bytes=MAX_UPLOAD_BYTES,
        engines=["auto", *ENGINES],
        controls=controls,
        models=models,
    )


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
    return (await shop.files.receive(name, request.stream())).info


@api.post("/api/samples/{name}", status_code=201)
def add_sample(
    name: Literal["portrait.png", "driving.mp4", "scan.nii.gz"], shop: Shop
) -> schemas.FileInfo:
    """Add a sample as if it had been uploaded. It is fetched on first use."""
    with shop.activity.watched() as progress:
        path = store.fetch(load_config("samples"), [name], monitor=Monitor(progress))[name]
    return shop.files.add(StoredFile.at(path)).info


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
    name: {"description": f"{what}, percent-encoded.", "schema": {"type": "string"}}
    for name, what in [
        ("Voxwarp-Command", "The command that draws it at full size"),
        ("Voxwarp-Messages", "A JSON list of notes and warnings"),
    ]
}


@api.post("/api/pose", **_gives("image/jpeg", headers=_POSE_HEADERS))
def draw_pose(request: schemas.PortraitRequest, shop: Shop) -> Response:
    """Draw a still portrait from the controls in `options`, at most 1024 pixels a side.

    The portrait stays prepared, so further calls with other controls are quick.
    """
    messages: list[schemas.JobMessage] = []
    with collecting(messages, shop.files):
        picture, command = shop.animation.pose(request)
    said = json.dumps([message.model_dump() for message in messages])
    headers = dict(zip(_POSE_HEADERS, map(quote, (command, said)), strict=True))
    return Response(picture, headers=headers, media_type="image/jpeg")


@api.post("/api/animate", status_code=202)
def start_animation(request: schemas.AnimateRequest, shop: Shop) -> schemas.JobInfo:
    """Start what `animate` does. The job's one file is `animation`."""
    return shop.jobs.start(shop.animation.order(request))


@api.post("/api/segment", status_code=202)
def start_segmentation(request: schemas.SegmentRequest, shop: Shop) -> schemas.JobInfo:
    """Start what `segment --preview` does.

    The job's files are `labels`, `volumes`, `record`, `slicer`, `itksnap`, `preview` and the extras
    that were asked for, with folders as a zip. `slices` is for the page, and its format may change.
    """
    return shop.jobs.start(shop.segmentation.order(request))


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
    await _converse(socket, shop, LiveSession(socket, shop.animation, shop.files).run)


@api.websocket("/api/takes")
async def record_take(socket: WebSocket, container: Container, shop: Shop) -> None:
    await _converse(
        socket, shop, lambda: receive_take(socket, container, shop.jobs, shop.files.folder)
    )


async def _converse(socket: WebSocket, shop: Workshop, talk: Callable[[], Awaitable[None]]) -> None:
    """Accept a socket, and tell its other side of any failure in `talk`."""
    await socket.accept()
    try:
        await talk()
    except WebSocketDisconnect:
        pass
    except Exception as error:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # it may have left meanwhile
            await socket.send_json({"error": _refusal(error, shop.files)[1]})
            await socket.close()


def _refusal(error: Exception, files: FileStore) -> tuple[int, str]:
    """Return a failure's HTTP status, and the line that explains it."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError | ValidationError):
        first = error.errors()[0]
        return 422, f"{'.'.join(map(str, first['loc'])) or 'the request'}: {first['msg']}"
    if isinstance(error, VoxwarpError | ClientDisconnect):
        return 404 if isinstance(error, UnknownId) else 400, files.explain(error)
    logging.getLogger("voxwarp").debug("a request failed", exc_info=error)
    return 500, files.explain(error)


def create_app(files: FileStore, jobs: JobBoard) -> FastAPI:
    app = FastAPI(
        title="voxwarp studio",
        version=voxwarp_version(),
        description=_DESCRIPTION,
        docs_url=None,  # these two pages load their scripts from other hosts
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.workshop = Workshop(files, jobs)
    app.include_router(api)

    async def refuse(_: Request, error: Exception) -> Response:
        status, line = _refusal(error, files)
        return JSONResponse({"error": line}, status)

    for kind in (HTTPException, RequestValidationError, VoxwarpError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, refuse)

    app.add_route("/", lambda _: FileResponse(_PAGE / "index.html"), include_in_schema=False)
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.mount("/review", StaticFiles(directory=Path(review.__file__).parent))
    return app
