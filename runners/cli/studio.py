"""`voxwarp studio`."""

from __future__ import annotations

import importlib.util
import threading
from typing import Annotated

import typer

from ..._common.errors import VoxwarpError
from . import console
from .animate import suit_process_to_frames

_PACKAGES = ("fastapi", "uvicorn", "websockets")


def studio(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")
    ] = 7870,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Animate and segment in a browser, on this computer only."""
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise VoxwarpError(
            f"the studio needs voxwarp's 'studio' extra: pip install 'voxwarp[studio]' "
            f"(or pip install {' '.join(_PACKAGES)})"
        )
    import webbrowser

    from ..studio.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        console.print_message("The studio is running. Ctrl-C ends it, and deletes its results.")
        if not no_browser:  # some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    suit_process_to_frames()
    serve(port, announce)
