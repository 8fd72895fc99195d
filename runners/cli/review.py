"""`voxwarp review`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from ..._common.progress import Monitor
from . import console
from .studio import NoBrowserOption, PortOption, announce_address, require_web_packages


def review(
    folder: Annotated[Path, typer.Argument(help="A cohort's results.", readable=False)],
    port: PortOption = 0,
    no_browser: NoBrowserOption = False,
) -> None:
    """Look through a cohort's results in a browser, and save ratings into their folder."""
    require_web_packages("voxwarp review")
    from ..studio.loopback import serve_app
    from ..studio.review import ReviewedFolder, review_app

    with console.progress() as progress:
        reviewed = ReviewedFolder(folder.expanduser(), Monitor(progress))
    text = f"Ratings and notes are saved into {folder} as you give them. Ctrl-C ends the review."
    with contextlib.closing(reviewed):
        app = review_app(reviewed)
        serve_app(app, port, lambda address: announce_address(address, text, not no_browser))
