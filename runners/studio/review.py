"""Serves a cohort's review page, and saves each rating and note into the cohort's folder."""

from __future__ import annotations

import logging
import threading
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from msgspec import to_builtins
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from ..._common.errors import VoxwarpError
from ..._common.progress import Monitor
from ..segment.cohort import index, ratings, review
from ..segment.cohort.methods import METHODS
from ..segment.cohort.report import FolderReport, update_folder
from ..segment.cohort.review import slices
from ..segment.cohort.review.page import linked_files, page
from ..segment.cohort.rows import ScanRow
from .failures import new_app

_TABLES = (index.TABLE, index.MEASURES, METHODS)
_PAUSE_SECONDS = 1.0  # after a change, until the tables are written; typing a note makes many
_log = logging.getLogger("voxwarp")


class RatingChange(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=100_000)

    rating: ratings.Verdict | None = None
    of: str | None = None  # the stamp of the labels that the page showed; today's by default
    note: str | None = None
    was: str | None = None  # the note that the page showed before this change


class ReviewedFolder:
    """A folder of results that is being reviewed. Its methods may be called from any thread."""

    def __init__(self, folder: Path, monitor: Monitor) -> None:
        self.path, self._updating = folder.absolute(), threading.Lock()
        self._timer: threading.Timer | None = None
        self._rows: dict[str, ScanRow] = {}
        self.files = set(_TABLES)  # all that may be served
        for caution in self._adopt(update_folder(folder, monitor, thorough=True)).cautions:
            _log.warning("%s", caution)

    def update(self) -> FolderReport:
        """Write the tables, with whatever has been edited, rated or added meanwhile."""
        with self._updating:
            self._timer = None
            return self._adopt(update_folder(self.path, Monitor(), thorough=False))

    def _adopt(self, report: FolderReport) -> FolderReport:
        # Earlier rows stay, since a page that is still open may rate them.
        self._rows = self._rows | {slices.result_id(row.key): row for row in report.rows}
        self.files |= {path for row in report.rows for path in linked_files(row).values()}
        return report

    def row(self, scan: str) -> ScanRow:
        if scan not in self._rows:
            raise HTTPException(404, "the folder has no such scan")
        return self._rows[scan]

    def inside(self, name: str) -> Path:
        """Return a file of the folder. A link that leads out of the folder is not followed."""
        path = (self.path / name).resolve()
        if not (path.is_relative_to(self.path.resolve()) and path.is_file()):
            raise HTTPException(404, "the folder has no such file")
        return path

    def change(self, scan: str, change: RatingChange) -> ratings.Rating:
        row = self.row(scan)
        with ratings.locked(self.path) as book:
            rating = book.ratings.setdefault(row.key, ratings.Rating())
            if change.rating is not None:
                rating.rate(change.rating, change.of or row.stamp)
            if change.note is not None:
                rating.annotate(change.note, change.was)
        if self._timer is None:
            self._timer = threading.Timer(_PAUSE_SECONDS, self._catch_up)
            self._timer.start()
        return rating

    def close(self) -> None:
        """Write the tables now if a change has not reached them, or wait until it has."""
        with self._updating:
            timer = self._timer
        if timer:
            timer.cancel()
            self._catch_up()

    def _catch_up(self) -> None:
        try:
            self.update()
        except VoxwarpError as error:  # Excel may hold a table open. The ratings are saved.
            _log.warning("%s", error)


def review_app(folder: ReviewedFolder) -> FastAPI:
    app = new_app(openapi_url=None)
    app.mount("/page", StaticFiles(directory=Path(review.__file__).parent))

    @app.get("/")
    def show_page() -> Response:
        report = folder.update()
        return HTMLResponse(
            page(folder.path.name, report.id, report.rows, report.groups, served=True)
        )

    @app.get("/favicon.ico")
    def no_icon() -> Response:
        return Response(status_code=204)

    @app.get("/files/{name:path}")
    def result_file(name: str) -> Response:
        if name not in folder.files:
            raise HTTPException(404, "the folder has no such file")
        if name in _TABLES:
            folder.update()
        kind = "image/png" if name.endswith(".png") else "application/octet-stream"
        return FileResponse(folder.inside(name), media_type=kind, filename=Path(name).name)

    @app.get("/api/slices/{scan}")
    def scan_slices(scan: str) -> Response:
        path = folder.inside(slices.slices_name(folder.row(scan).labels))
        return Response(slices.read_packed(path), media_type="application/json")

    @app.get("/api/ratings")
    def all_ratings() -> Any:
        with ratings.locked(folder.path) as book:
            return to_builtins({slices.result_id(key): own for key, own in book.ratings.items()})

    @app.patch("/api/ratings/{scan}")
    def change_rating(scan: str, change: RatingChange) -> Any:
        return to_builtins(folder.change(scan, change))

    return app
