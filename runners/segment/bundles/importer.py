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

from ...._common.errors import ModelError, OutputError, UsageError, naming
from ...._common.files import atomic_path, scratch_folder
from ...._common.progress import Monitor
from ....configs import parse_table
from ....ops.session import ManagedSession
from ..recipes.config import SegmentConfig
from .config import Bundle, NeedsValue
from .network import build_network, find_network
from .translation import TranslatedBundle

_NEEDED = ("monai", "torch", "yaml", "tomli_w")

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
        from . import check  # It needs torch.

        graph, difference = draft / "model.onnx", None
        if network.component is None:
            _copy_graph(network.file, graph)
        else:
            inputs = translation.channels("inputs", network.arguments)
            with naming(network.file, ModelError):
                module, window = build_network(network), translation.windows.get("window")
                difference = check.checked_export(module, inputs, window, graph)
        session = ManagedSession(graph, "cpu", optimize=False)
        inputs = translation.channels("inputs", {}, session.inputs[0].shape)
        outputs = translation.channels("outputs", network.arguments, session.outputs[0].shape)
        _write_config(bundle, table := translation.table(inputs, outputs), draft)
        monitor.step("comparing with MONAI", 0, None)
        with naming(bundle.path, ModelError), scratch_folder(draft.parent) as scratch:
            equal, dice = check.check_steps(translation, inputs, outputs, scratch)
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


def _copy_graph(source: Path, target: Path) -> None:
    """Copy an ONNX file, and those that hold its weights."""
    shutil.copyfile(source, target)
    for name in ManagedSession(source, "cpu", optimize=False).external_files:
        (target.parent / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.parent / name, target.parent / name)


def _write_config(bundle: Bundle, table: dict[str, Any], folder: Path) -> None:
    import tomli_w

    parse_table(SegmentConfig, table, f"{bundle.path}, as translated", "segment")
    about = {"title": bundle.metadata.get("name"), "licence": bundle.metadata.get("copyright")}
    header = {key: value for key, value in about.items() if isinstance(value, str)}
    text = tomli_w.dumps({"version": 1, **header, "segment": table})
    (folder / "model.toml").write_text(text, "utf-8")
    if (bundle.folder / "LICENSE").is_file():
        shutil.copyfile(bundle.folder / "LICENSE", folder / "LICENSE")
