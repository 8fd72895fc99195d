"""index.html. It holds every script and figure, so that only the slices are files of their own."""

from __future__ import annotations

import base64
import colorsys
import html
import itertools
import json
import os
import string
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ...results import records
from ..outliers import LEAST_SCANS, allows_for_head_size
from ..rows import CUT_OFF, ScanRow, by_urgency
from . import slices

_MODULES = ("app", "dom", "list", "measures", "ratings", "slices", "viewer")
_HUE_TURN = 0.58  # from a colour to its twin's: red to blue, and green to magenta
_LEAST_CHROMA = 50  # of 255; a colour nearer to grey is lost on a scan


def page(
    folder: Path, cohort_id: str, rows: list[ScanRow], groups: Sequence[list[ScanRow]]
) -> bytes:
    """`groups` are the rows of like scans."""
    group_of = {row: index for index, group in enumerate(groups) for row in group}
    cohort = {
        "id": cohort_id,
        "groups": list(map(_group, groups)),
        "scans": [_scan(folder, row, group_of.get(row)) for row in by_urgency(rows)],
    }
    statuses, files = Counter(row.status for row in rows), resources.files(__package__)
    # A page opened from disk may not import files as modules, but it may import data.
    modules = {
        name: "data:text/javascript;charset=utf-8;base64,"
        + base64.b64encode(files.joinpath(f"{name}.js").read_bytes()).decode()
        for name in _MODULES
    }
    text = string.Template(files.joinpath("page.html").read_text("utf-8")).substitute(
        title=html.escape(f"{folder.name}: {len(rows)} scan{'s' * (len(rows) != 1)}"),
        summary=f"{statuses['failed']} failed, {statuses['check']} to check",
        style=files.joinpath("page.css").read_text("utf-8"),
        cohort=json.dumps(cohort, separators=(",", ":")).replace("<", "\\u003c"),
        modules=json.dumps({"imports": modules}),
    )
    return text.encode(errors="backslashreplace")


def _scan(folder: Path, row: ScanRow, group: int | None) -> dict[str, Any]:
    about = {"id": slices.result_id(row.labels), "name": row.name, "model": row.model}
    entry: dict[str, Any] = about | {"status": row.status, "notes": row.notes, "links": {}}
    if not row.record:
        return entry
    result, stored = (
        records.ResultPaths(folder / row.labels),
        slices.slices_path(folder, row.labels),
    )
    links = {
        kind: result[kind]
        for kind in ("labels", "record", "preview")
        if kind in row.record["files"]
    }
    if slices.are_current(stored, row.record):
        links["slices"] = stored
    entry |= {
        "links": {
            k: quote(os.fsencode(p.relative_to(folder).as_posix())) for k, p in links.items()
        },
        "labels": row.labels,
        "stamp": slices.stamp(row.record),
        "group": group,
        "ml": [float(f"{ml:.5g}") for ml in row.volumes.values()],
        "unusual": list(row.unusual),
        "cut": [item["name"] for item in row.structures if item.get(CUT_OFF)],
        "quality": row.quality,
        "intracranial": row.intracranial_ml,
    }
    return {key: value for key, value in entry.items() if value is not None}


def _group(rows: list[ScanRow]) -> dict[str, Any]:
    title = ", ".join(filter(None, (rows[0].model, rows[0].contrast)))
    judged = f"{len(rows)} like scan{'s' * (len(rows) > 1)} ({title})"
    if len(rows) < LEAST_SCANS:
        judged += f": too few to call any volume unusual, which takes {LEAST_SCANS}"
    elif allows_for_head_size(rows):
        judged += ". Unusual volumes are those that the head's size, where known, doesn't explain"
    colours = _visible([item["colour"] for item in rows[0].structures])
    labels = [
        {"number": item["label"], "name": item["name"], "colour": colour}
        for item, colour in zip(rows[0].structures, colours, strict=True)
    ]
    return {"title": title, "judged": judged, "labels": labels}


def _visible(colours: list[str]) -> list[str]:
    """FreeSurfer's table has white for white matter, and one colour for left and right. Each grey
    or repeated colour gives way to the one farthest from all in use, in a hue unlike its twin's."""
    own = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    twins = np.array([colours.index(colour) for colour in colours])
    kept = (np.ptp(own, axis=1) >= _LEAST_CHROMA) & (twins == np.arange(len(own)))
    shades = np.array(list(itertools.product(np.arange(36) / 36, (1, 0.7), (255, 200))))
    spare = np.array([colorsys.hsv_to_rgb(*shade) for shade in shades]).round()
    distance = np.linalg.norm(spare[:, None] - own[kept], axis=2).min(axis=1, initial=255)
    for index in np.flatnonzero(~kept):
        turn = (shades[:, 0] - colorsys.rgb_to_hsv(*own[twins[index]])[0]) % 1
        unlike = (np.abs(turn - _HUE_TURN) < 0.1) | (twins[index] == index)
        own[index] = spare[np.argmax((distance + 1) * unlike)]
        distance = np.minimum(distance, np.linalg.norm(spare - own[index], axis=1))
    return ["#" + bytes(colour).hex() for colour in own.tolist()]
