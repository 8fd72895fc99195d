"""The Python interface to segmentation."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..._common.progress import Monitor, Progress
from .files import Source
from .memory import parse_size
from .options import SegmentOptions
from .recipes import resolve_model
from .results.result import Segmentation
from .runner import ScanRunner

if TYPE_CHECKING:
    from .cohort import Cohort

PathLike = str | os.PathLike[str]


class Segmenter:
    """Labels 3D scans with one model, which is loaded on first use and then kept.

    Args:
        model: a built-in name, a model's TOML or folder, or an nnU-Net v2 results folder.
            "auto" takes `brain` for MRI and `totalseg-fast` for CT.
        weights: a folder to take the model's files from, in place of the cache.
        device: "auto", "cpu" or "cuda[:N]".
        precision: "fp16" or "fp32", on a GPU. The CPU always computes in float32.
        labels: names or numbers of the only labels to compute.
        folds: which of an nnU-Net's folds to average; all by default.
        mirror: False skips the mirrored runs that the model would average.
        overlap: the least share of a window that its neighbour covers too.
        orientation: axis codes, such as "LPS", of the data on which an nnU-Net was trained.
        grid: "model" leaves the labels at the model's voxel size.
        probabilities: also keep a probability map for each label.
        max_memory: bytes, or text such as "4G". It changes the time taken, never the labels.
        postprocess: apply an nnU-Net's `postprocessing.pkl`.
        masks: saved results also get a file for each structure.
        masked: saved results also get the scan with all else blanked.
    """

    def __init__(
        self,
        model: PathLike = "auto",
        *,
        weights: PathLike | None = None,
        device: str = "auto",
        precision: str = "fp16",
        labels: str | Iterable[str | int] | None = None,
        folds: str | Iterable[str | int] | None = None,
        mirror: bool = True,
        overlap: float | None = None,
        orientation: str | None = None,
        grid: Literal["input", "model"] = "input",
        probabilities: bool = False,
        max_memory: int | str | None = None,
        postprocess: bool = False,
        masks: bool = False,
        masked: bool = False,
    ) -> None:
        self._runner = ScanRunner(
            SegmentOptions(
                model=resolve_model(model),
                weights=None if weights is None else str(Path(weights).expanduser().absolute()),
                device=device,
                precision=precision,
                labels=_words(labels),
                folds=_words(folds),
                mirror=mirror,
                overlap=overlap,
                orientation=orientation and orientation.upper(),
                grid=grid,
                probabilities=probabilities,
                max_memory=None if max_memory is None else parse_size(max_memory),
                postprocess=postprocess,
                masks=masks,
                masked=masked,
            )
        )

    def segment(
        self,
        scan: Source,
        *,
        series: str | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Segmentation:
        """Label a path, or a nibabel or SimpleITK image; or a list of them, one for each channel.

        `series` picks a DICOM series by number, description or UID, and "7:2" the second volume of
        series 7. `progress(stage, done, total)` is called as the work goes on, and setting `cancel`
        ends it with `Cancelled`.
        """
        runner, monitor = self._runner, Monitor(progress, cancel)
        return runner.label(runner.read(scan, runner.channels(monitor), series), monitor)

    __call__ = segment

    def segment_many(
        self,
        inputs: PathLike | Iterable[PathLike],
        folder: PathLike,
        *,
        series: str | None = None,
        cluster: str | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        root: PathLike | None = None,
        bids: bool = False,
        participant_label: str | Iterable[str] | None = None,
    ) -> Cohort:
        """Label files and folders of scans into `folder`, with one table and one page for all.

        Results that are up to date are kept. A bad scan is reported in the returned `Cohort`, and
        the rest go on. `cluster` is the address of a Dask scheduler.

        `include` and `exclude` are patterns, such as "*_T1w*", for the scans' paths. The results
        mirror the folders below `root`. With `bids`, the input is a BIDS data set, of which
        `participant_label` chooses subjects, and `folder` becomes a derivative of it.
        """
        from .cohort import Selection, run_cohort

        given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        selection = Selection(
            tuple(Path(path).expanduser() for path in given),
            include=(include,) if isinstance(include, str) else tuple(include),
            exclude=(exclude,) if isinstance(exclude, str) else tuple(exclude),
            root=None if root is None else Path(root).expanduser(),
            bids=bids,
            participants=_words(participant_label),
        )
        output, monitor = Path(folder).expanduser(), Monitor(progress, cancel)
        return run_cohort(self._runner, selection, output, series, cluster, monitor)


def _words(given: str | Iterable[str | int] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    words = given.split(",") if isinstance(given, str) else map(str, given)
    return tuple(word.strip() for word in words if word.strip())
