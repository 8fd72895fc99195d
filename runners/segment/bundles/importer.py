"""Reads a bundle, exports its network, writes the model folder, and checks it."""

from __future__ import annotations

import importlib.util
import logging
import os
import shutil
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._common.errors import ModelError, OutputError, UsageError
from ...._common.files import atomic_path, scratch_folder
from ...._common.progress import Monitor
from ....configs import parse_table
from ....ops.session import ManagedSession
from .. import steps
from ..recipes.config import SegmentConfig, parse_steps
from .config import Bundle, NeedsValue
from .network import NetworkSource, build_network, export, find_network
from .translation import TranslatedBundle

_NEEDED = ("monai", "torch", "yaml", "tomli_w")
_LEAST_DICE = 0.99
_MOST_DIFFERENCE = 0.002  # of the scores' range
_TRACED, _TRIED = (64, 64, 64), (96, 64, 64)  # the sizes for a network that takes any

_log = logging.getLogger("voxwarp")


@dataclass(frozen=True)
class ImportedBundle:
    """The new model folder, and how well it agrees with MONAI."""

    folder: Path
    weights: Path  # the bundle's file that the network came from
    labels: dict[int, str]
    channels: list[str]  # their names in order, if there are several and the bundle names them
    voxels_equal: float  # the share of a made-up scan's voxels that get MONAI's label
    lowest_dice: float
    score_difference: float | None  # from torch's, over their range; None for a bundle's own ONNX
    warnings: list[str]

    def report(self) -> list[tuple[str, str]]:
        """Describe the import for people, as rows of a heading and a text."""
        rows = [("weights", str(self.weights)), ("labels", str(len(self.labels)))]
        if self.channels:
            rows.append(("channels, in order", ", ".join(self.channels)))
        equal = f"{self.voxels_equal:.3%} of voxels as MONAI's, lowest Dice {self.lowest_dice:.4f}"
        rows.append(("agreement of the steps", equal))
        if self.score_difference is not None:
            within = f"scores within {self.score_difference:.1e} of torch's, over their range"
            rows.append(("agreement of the network", within))
        return rows


def import_bundle(
    source: Path, folder: Path, settings: Mapping[str, Any], monitor: Monitor
) -> ImportedBundle:
    """Make the model folder `folder`, or nothing if the result would not be MONAI's."""
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise UsageError(f"importing a bundle needs {missing[0]}: install voxwarp's 'monai' extra")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder}: exists already; choose a new or empty folder")
    try:
        bundle = Bundle(source, settings)
        translation, network = _all_of(bundle, TranslatedBundle, find_network)
    except RecursionError:
        raise ModelError(f"{source}: the references of its config go round in a circle") from None
    with atomic_path(folder.absolute()) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's and MONAI's, on what they will change one day
        draft.mkdir()
        monitor.step("exporting the network", 0, None)
        inputs, outputs, difference = _write_graph(network, translation, draft / "model.onnx")
        table = translation.table(inputs, outputs)
        _write_config(bundle, table, draft)
        monitor.step("comparing with MONAI", 0, None)
        equal, dice = _compare(translation, inputs, outputs, draft)
        if folder.is_dir():
            folder.rmdir()  # Windows renames no folder onto another.
    notes, names = list(translation.notes), table["network"].get("channels")
    if table["network"].get("rule") == "threshold" and len(table["labels"]) > 1:
        notes.append("its masks may overlap, and there the last wins; --probabilities gives each")
    for note in notes:
        _log.warning("%s: %s", source, note)
    labels = {int(label): name for label, name in table["labels"].items()}
    channels = names if isinstance(names, list) else []
    return ImportedBundle(folder, network.file, labels, channels, equal, dice, difference, notes)


def _all_of(bundle: Bundle, *readers: Callable[[Bundle], Any]) -> list[Any]:
    """Call each reader, so that one message names the values that all of them need."""
    results, needs = [], []
    for read in readers:
        try:
            results.append(read(bundle))
        except NeedsValue as error:
            needs.append(str(error))
        except ModelError:
            if not needs:
                raise
    if needs:
        raise ModelError(f"{bundle.path}: expressions are never run, and {'; '.join(needs)}")
    return results


def _write_graph(
    source: NetworkSource, translation: TranslatedBundle, path: Path
) -> tuple[int, int, float | None]:
    """Write the ONNX file. Returns its input and output channels, and its difference from torch."""
    window, difference = translation.windows.get("window"), None
    if source.component is None:
        shutil.copyfile(source.file, path)
        for name in ManagedSession(source.file, "cpu", optimize=False).external_files:
            (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.file.parent / name, path.parent / name)
    else:
        from .check import network_difference

        module = build_network(source)
        inputs = translation.channels("inputs", source.arguments or {})
        try:
            export(module, (1, inputs, *(window or _TRACED)), path, any_size=not window)
            difference = network_difference(module, path, (1, inputs, *(window or _TRIED)))
        except Exception as error:  # torch raises many kinds
            cause = str(error)[:300]
            raise ModelError(f"{source.file}: its network can't be exported: {cause}") from error
        if not difference <= _MOST_DIFFERENCE:
            raise ModelError(
                f"{source.file}: the exported network's scores differ from torch's by "
                f"{difference:.1%} of their range"
            )
    session = ManagedSession(path, "cpu", optimize=False)
    given, result = (
        [*(s[0].shape or ()), None, None][1] for s in (session.inputs, session.outputs)
    )
    inputs = given if isinstance(given, int) else translation.channels("inputs", {})
    outputs = (
        result
        if isinstance(result, int)
        else translation.channels("outputs", source.arguments or {})
    )
    return inputs, outputs, difference


def _write_config(bundle: Bundle, table: dict[str, Any], folder: Path) -> None:
    import tomli_w

    name = f"{bundle.path}, as translated"
    spec = parse_table(SegmentConfig, table, name, "segment")
    parse_steps(spec.before, steps.BEFORE, name, "before")
    about = {"title": bundle.metadata.get("name"), "licence": bundle.metadata.get("copyright")}
    header = {key: value for key, value in about.items() if isinstance(value, str)}
    (folder / "model.toml").write_text(
        tomli_w.dumps({"version": 1, **header, "segment": table}), "utf-8"
    )
    if (bundle.folder / "LICENSE").is_file():
        shutil.copyfile(bundle.folder / "LICENSE", folder / "LICENSE")


def _compare(
    translation: TranslatedBundle, inputs: int, outputs: int, draft: Path
) -> tuple[float, float]:
    from .check import steps_agreement

    source = translation.bundle.path
    with scratch_folder(draft.parent) as scratch:
        try:
            equal, dice = steps_agreement(translation, inputs, outputs, scratch)
        except (RuntimeError, ValueError, TypeError) as error:
            cause = str(error.__cause__ or error)[:300]
            raise ModelError(f"{source}: its transforms fail on a made-up scan: {cause}") from error
    if dice < _LEAST_DICE:
        raise ModelError(
            f"{source}: the translated steps don't give MONAI's labels (Dice {dice:.3f} on a "
            "made-up scan), so no model was written"
        )
    return equal, dice
