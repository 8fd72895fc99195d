"""`voxwarp models` and `voxwarp models pull`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..._common.progress import Monitor
from . import console

if TYPE_CHECKING:
    from ...configs import ModelConfig

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def models(context: typer.Context, as_json: console.JsonOption = False) -> None:
    """List the models with their licence, size and state."""
    if context.invoked_subcommand:
        return
    from ...configs import config_names, load_config

    entries = [_entry(load_config(name)) for name in config_names()]
    if as_json:
        console.print_json(entries)
        return
    rows = [(e["name"], e["state"], _size(e["bytes"]), e["licence"], e["title"]) for e in entries]
    console.print_table(("name", "state", "size", "licence", "what"), rows, "<<>")


@app.command()
def pull(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Models, or TOML files.")],
    as_json: console.JsonOption = False,
    quiet: console.QuietOption = False,
) -> None:
    """Fetch models now, so that later runs need no network."""
    from ...configs import load_config
    from ...models.store import fetch

    configs = [load_config(name) for name in names]
    with console.progress(quiet) as progress:
        for config in configs:
            fetch(config, monitor=Monitor(progress))
            logging.getLogger("voxwarp").info("%s is ready", config.name)
    if as_json:
        console.print_json([_entry(config) for config in configs])


def _size(size: int | None) -> str:
    return "unknown" if size is None else console.format_size(size)


def _entry(config: ModelConfig) -> dict[str, Any]:
    from ...models.store import location, state, stored_bytes

    return {
        "name": config.name,
        "title": config.title,
        "licence": config.licence,
        "homepage": config.homepage,
        "state": state(config),
        "bytes": stored_bytes(config),
        "files": {name: location(config, name) for name in config.files},
    }
