"""Finds the plans and checkpoints in a results folder, and puts the network together."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....._common.errors import ModelError
from .....configs import FileSpec, ModelConfig
from .....models.unets.nnunet_graph import fold_graph
from .....models.unets.nnunet_layout import fold_facts
from ...options import SegmentOptions
from ..config import NetworkConfig
from ..network import LoadedNetwork
from .plans import Plans
from .postprocessing import find_postprocessing, read_postprocessing

_FINAL = "checkpoint_final.pth"


def is_results(path: Path) -> bool:
    """Tell whether this is a results folder, the data set's folder above one, or a fold in one."""
    if path.is_file():
        return path.suffix == ".pth" and (path.resolve().parent.parent / "plans.json").is_file()
    return bool(_candidates(path)) or path.resolve().name.startswith("fold_")


def config_of(path: Path) -> ModelConfig:
    """Make the config that a results folder stands for."""
    named = [part for part in path.resolve().parts[-4:] if re.match(r"Dataset\d+", part)]
    tables = {"segment": {"network": {"file": path.name, "builder": "nnunet"}}}
    files = {path.name: FileSpec(path=str(path))}
    return ModelConfig(named[-1] if named else "nnunet", path, files=files, tables=tables)


def load_network(path: Path, config: NetworkConfig, options: SegmentOptions) -> LoadedNetwork:
    network = _load_stage(path, config, options.orientation, ())
    if not options.postprocess:
        return network
    file = find_postprocessing(Path(network.source), network.config.folds or ())
    after = read_postprocessing(file, network.classes if config.classes else None)
    return replace(network, after=after, files={**network.files, _last_parts(file): file})


def _load_stage(
    path: Path, given: NetworkConfig, orientation: str | None, later: tuple[Path, ...]
) -> LoadedNetwork:
    """Load one configuration. `later` are the folders of a cascade's stages that wait for it."""
    checkpoints, config = _checkpoints(path, given), given
    if missing := [file for file in checkpoints if not file.is_file()]:
        raise ModelError(
            f"{missing[0]}: is missing; to use another checkpoint, give its file as the model"
        )
    folder, facts = checkpoints[0].parent.parent, fold_facts(checkpoints[0])
    try:
        plans = Plans(folder, facts.configuration)
        classes, names, regions = plans.labels()
        architecture = plans.architecture(len(classes))
        steps = plans.steps(plans.orientation or orientation)
        flat = len(plans.window) == 2  # the slices lie along the first axis
        window = (config.window or plans.window)[-len(plans.window) :]
        trained = tuple(axis + flat for axis in facts.mirror_axes)
        config = replace(
            config,
            window=(1,) * flat + window,  # type: ignore[arg-type]
            mirror=trained if config.mirror is None else config.mirror,  # type: ignore[arg-type]
            rule="threshold" if regions else "argmax",
            folds=tuple(file.parent.name.removeprefix("fold_") for file in checkpoints),
        )
    except KeyError as error:
        raise ModelError(f"{folder}: its plans.json or dataset.json has no {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ModelError(f"{folder}: its plans.json or dataset.json is damaged ({error})") from None
    if config.classes is not None:
        if len(classes) < len(config.classes):
            raise ModelError(f"{folder}: has {len(classes)} classes, not {len(config.classes)}")
        # Further classes only helped the training; they count as background.
        classes, names = config.classes + (0,) * (len(classes) - len(config.classes)), {}
    # The last layer is linear, so it can wait until the windows are blended: 32 features then
    # stand in for 118 logits.
    head = np.array(facts.head, np.float32)
    headless = len(checkpoints) == 1 and len(head) == len(classes) > head.shape[1] - 1
    architecture = replace(architecture, headless=headless, window=window)
    files, previous = {_last_parts(file): file for file in checkpoints}, None
    if plans.previous_stage:
        earlier = folder.with_name(f"{folder.name.rpartition('__')[0]}__{plans.previous_stage}")
        if earlier in later or not (earlier / "plans.json").is_file():
            raise ModelError(
                f"{folder}: is a cascade, and needs the results of its stage "
                f"{plans.previous_stage!r} beside it, in {earlier.name}"
            )
        folds = given.folds if _candidates(path) else config.folds
        own = replace(given, window=None, classes=None, folder=None, folds=folds)
        previous = _load_stage(earlier, own, orientation, (*later, folder))
        files |= previous.files
    graphs = tuple(fold_graph(file, architecture) for file in checkpoints)
    return LoadedNetwork(
        config,
        str(folder),
        graphs,
        files,
        channels=len(plans.channels),
        classes=classes,
        before=steps,
        projection=head if headless else None,
        names=names,
        modality=plans.modality,
        slice_axis=0 if flat else None,
        previous=previous,
        plans=plans.data,
        channel_names=tuple(plans.channels),
    )


def _last_parts(file: Path) -> str:
    return "/".join(file.parts[-4:])


def _candidates(path: Path) -> list[Path]:
    if (path / "plans.json").is_file():
        return [path]
    return sorted(file.parent for file in path.glob("*/plans.json"))


def _checkpoints(path: Path, config: NetworkConfig) -> list[Path]:
    if path.is_file():
        return [path.absolute()]
    if path.resolve().name.startswith("fold_") and not _candidates(path):
        return [path.resolve() / _FINAL]
    found = _candidates(path)
    found = [folder for folder in found if folder.name == config.folder] or found
    if len(found) != 1:
        listed = ", ".join(folder.name for folder in found)
        problem = f"has several results; name one of {listed}" if found else "has no plans.json"
        raise ModelError(f"{path}: {problem}")
    present = sorted(fold.name.removeprefix("fold_") for fold in found[0].glob("fold_*"))
    finished = [fold for fold in present if (found[0] / f"fold_{fold}" / _FINAL).is_file()]
    folds = config.folds or [f for f in finished if f != "all"] or finished or present[:1]
    if missing := [str(fold) for fold in folds or ["0"] if str(fold) not in present]:
        raise ModelError(f"{found[0]}: has no fold_{missing[0]}; its folds: {present or 'none'}")
    return [found[0] / f"fold_{fold}" / _FINAL for fold in dict.fromkeys(map(str, folds))]
