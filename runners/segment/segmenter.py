"""The Python interface to segmentation."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from ..._common.arguments import declare_arguments, naming_arguments
from ..._common.progress import Monitor, Progress
from .files import Source
from .job import SegmentJob
from .options import SegmentOptions, StudyOptions
from .recipes import resolve_model
from .results.loading import as_images
from .results.result import Segmentation
from .runner import AUTO_MODELS, ScanRunner

if TYPE_CHECKING:
    from .cohort import Cohort

PathLike = str | os.PathLike[str]

declare_arguments(
    [*SegmentOptions.__dataclass_fields__, *StudyOptions.__dataclass_fields__],
    words=AUTO_MODELS,
    switches={f"--{name}": f"{name}=True" for name in ("bids", "overwrite", "preview")},
)


class Segmenter:
    """Labels 3D scans with one model, which is loaded on first use and then kept.

    `model` is a built-in name, a model's TOML or folder, or an nnU-Net v2 results folder. The
    `options` are the fields of `SegmentOptions`: the command's flags, with underscores.

    Each method calls `progress(stage, done, total)` as the work goes on, and ends with `Cancelled`
    once `cancel` is set.
    """

    @naming_arguments()
    def __init__(self, model: PathLike = "auto", **options: Any) -> None:
        self._runner = ScanRunner(SegmentOptions.parse(options | {"model": resolve_model(model)}))

    @naming_arguments()
    def segment(
        self,
        scan: Source | NDArray[Any] | Sequence[NDArray[Any]],
        affine: ArrayLike | None = None,
        *,
        series: str | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Segmentation:
        """Label a path, a nibabel or SimpleITK image, or an array; or a list of them as channels.

        An array needs the `affine` from its voxels to RAS millimetres.
        `series` picks a DICOM series by number, description or UID, and "7:2" the second volume of
        series 7.
        """
        runner, monitor = self._runner, Monitor(progress, cancel)
        source: Any = scan if affine is None else as_images(scan, affine)
        return runner.label(runner.read(source, runner.channels(monitor), series), monitor)

    @naming_arguments()
    def segment_many(
        self,
        inputs: PathLike | Iterable[PathLike],
        folder: PathLike,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> Cohort:
        """Label files and folders of scans into `folder`, with one table and one page for all.

        Results that are up to date are kept. A bad scan is reported in the returned `Cohort`, and
        the rest go on. The `options` are the fields of `StudyOptions`.
        """
        from .cohort import run_cohort

        study, monitor = StudyOptions.parse(options), Monitor(progress, cancel)
        return run_cohort(self._runner, _paths(inputs), Path(folder).expanduser(), study, monitor)

    @naming_arguments()
    def run(
        self,
        inputs: PathLike | Iterable[PathLike],
        output: str | None = None,
        *,
        preview: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Do what `segment INPUTS -o OUTPUT` does, and return what its `--json` prints."""
        study, monitor = StudyOptions.parse(options), Monitor(progress, cancel)
        return SegmentJob(self._runner, _paths(inputs), study, monitor).run(output, preview=preview)


def _paths(inputs: PathLike | Iterable[PathLike]) -> list[Path]:
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return [Path(path).expanduser() for path in given]
