"""`voxwarp studio` and `voxwarp review`, the commands that serve a page."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import tempfile
import threading
from pathlib import Path
from typing import Annotated

import typer

from ..._common.errors import VoxwarpError
from ..._common.progress import Monitor
from . import console
from .animate import suit_process_to_frames

PortOption = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")]
NoBrowserOption = Annotated[bool, typer.Option("--no-browser", help="Only print the address.")]

_PACKAGES = ("fastapi", "uvicorn", "websockets")


def studio(
    port: PortOption = 7870,
    no_browser: NoBrowserOption = False,
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where results are kept. Default: in your data folder."),
    ] = None,
) -> None:
    """Animate and segment in a browser, on this computer only."""
    require_web_packages("the studio")
    import platformdirs

    from ..studio.server import serve

    folder = folder or platformdirs.user_data_path("voxwarp", appauthor=False) / "studio"
    folder = folder.expanduser().absolute()
    text = f"The studio is running. Ctrl-C ends it, and its results stay in {folder}"
    suit_process_to_frames()
    serve(
        port, folder, lambda address: announce_address(address, text, open_browser=not no_browser)
    )


def require_web_packages(what: str) -> None:
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise VoxwarpError(
            f"{what} needs voxwarp's 'studio' extra: pip install 'voxwarp[studio]' "
            f"(or pip install {' '.join(_PACKAGES)})"
        )


def announce_address(address: str, text: str, open_browser: bool) -> None:
    """Print a server's address and a message, and open the address in a browser if asked to.

    Other users can read a browser's command line, so it gets a private file that leads to the
    address, and never the key itself.
    """
    import webbrowser

    print(address, flush=True)
    console.print_message(text)
    if open_browser:
        descriptor, name = tempfile.mkstemp(prefix="voxwarp-", suffix=".html")
        atexit.register(Path(name).unlink, missing_ok=True)
        with open(descriptor, "w") as page:  # noqa: PTH123
            page.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">')
        # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=[Path(name).as_uri()], daemon=True).start()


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
