"""`voxwarp models`, with its commands `pull` and `import`."""

from __future__ import annotations

import filecmp
import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..._common.errors import OutputError
from ..._common.files import atomic_path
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
    rows = [(e["name"], e["state"], _size(e), e["licence"], e["title"]) for e in entries]
    console.print_table(("name", "state", "size", "licence", "what"), rows, "<<>")


@app.command()
def pull(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="Models, or TOML files.")],
    folder: Annotated[
        Path | None,
        typer.Option("--to", metavar="DIR", help="Also copy the files there, for --weights."),
    ] = None,
    as_json: console.JsonOption = False,
    quiet: console.QuietOption = False,
) -> None:
    """Fetch models now, so that later runs need no network."""
    from ...configs import load_config
    from ...models.store import fetch

    configs = [load_config(name) for name in names]
    with console.progress(quiet) as progress:
        for config in configs:
            files = fetch(config, monitor=Monitor(progress))
            if folder is not None:
                _copy(files, folder)
            logging.getLogger("voxwarp").info("%s is ready", config.name)
    if as_json:
        console.print_json([_entry(config) for config in configs])


@app.command("import")
def import_(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A MONAI bundle's folder.")],
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER/", help="The new model folder.")
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Give an entry of its config, as JSON."),
    ] = None,
    as_json: console.JsonOption = False,
    quiet: console.QuietOption = False,
) -> None:
    """Turn a MONAI bundle into a model folder, and check it against MONAI."""
    from ..segment.bundles import import_bundle, parse_settings

    given = parse_settings(settings or ())
    with console.progress(quiet) as progress:
        made = import_bundle(bundle.expanduser(), folder.expanduser(), given, Monitor(progress))
    if as_json:
        console.print_json(vars(made) | {"folder": str(made.folder), "weights": str(made.weights)})
    else:
        console.print_table(("imported", str(made.folder)), made.report(), "<<")


def _copy(files: dict[str, Path], folder: Path) -> None:
    for name, source in files.items():
        target = folder / name
        if source.is_dir():
            _copy({child.name: child for child in source.iterdir()}, target)
        elif not target.exists():
            with atomic_path(target) as draft:
                shutil.copyfile(source, draft)
        elif not filecmp.cmp(source, target, shallow=False):
            raise OutputError(f"{target}: exists with other content; remove it or choose a folder")


def _size(entry: dict[str, Any]) -> str:
    from rich.filesize import decimal

    sizes = [file["bytes"] for file in entry["files"].values()]
    known = decimal(sum(filter(None, sizes)))
    return known if None not in sizes else f"over {known}" if any(sizes) else "unknown"


def _entry(config: ModelConfig) -> dict[str, Any]:
    from ...models import store

    files = {
        name: {
            "path": store.location(config, name),
            "source": spec.origin and store.describe_source(spec, name),
            "bytes": store.stored_bytes(config, name),
        }
        for name, spec in config.files.items()
    }
    return {
        "name": config.name,
        "title": config.title,
        "licence": config.licence,
        "homepage": config.homepage,
        "state": store.state(config),
        "files": files,
    }
