"""What `Segmenter` returns."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...._common.arguments import naming_arguments
from ...._common.cache import sha256_of
from ...._common.errors import UsageError
from ...._common.files import atomic_path
from ....configs.schema import suggestion
from ....ops.arrays import volume
from ..files import meshes, names, write
from ..geometry.affines import Grid
from ..options import DICOM_FORMATS, NEEDS_INPUT_GRID
from ..pipelines.protocol import Labelled
from . import colours, planes, structures
from .documents import shareable, utf8
from .loading import LoadedScan, grid_difference
from .paths import FOLDERS, ResultPaths
from .record import RECORD, Record, Structure
from .spreadsheets import csv_line, write_csv

if TYPE_CHECKING:
    import nibabel

_COLUMNS = ("label", "name", "voxels", "ml", "mean_intensity", "sd_intensity", "cut_off")
_log = logging.getLogger("voxwarp")


class Segmentation:
    """The labels of one scan.

    Attributes:
        labels: uint8 or uint16 array of the scan's shape and axis order; 0 is the background.
        affine: from its voxels to RAS millimetres.
        model: the name of the model that ran.
        names: each label's name.
        volumes: millilitres by name.
        warnings: what is doubtful about the scan or the result.
    """

    def __init__(
        self, source: LoadedScan, labelled: Labelled, record: Record, extras: Sequence[str]
    ) -> None:
        """The structures in `record` need only their numbers, names and colours."""
        self.labels, self.affine = labelled.labels, labelled.grid.affine
        self.model, self.warnings = record.model.name, list(record.warnings)
        self.names = {item.label: item.name for item in record.volumes}
        counts = volume.count_labels(self.labels)
        voxel_ml = abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000
        self.volumes = {name: int(counts[n]) * voxel_ml for n, name in self.names.items()}
        counted = [
            replace(item, voxels=int(counts[item.label]), ml=round(self.volumes[item.name], 6))
            for item in record.volumes
        ]
        self._scan, self._sources = source.scan, source.paths
        self._counted, self._extras = replace(record, volumes=counted), extras
        self._probabilities = labelled.probabilities
        self._planes: dict[int, list[planes.SliceStack]] = {}
        same_grid = not grid_difference(labelled.grid, Grid(self._scan.shape, self._scan.affine))
        self._like = self._scan.header if same_grid else None
        self._header = functools.partial(write.nifti_header, affine=self.affine, like=self._like)
        self.probability_labels = tuple(record.probability_labels)

    @functools.cached_property
    def image(self) -> nibabel.Nifti1Image:
        """The labels as a nibabel image, with the scan's own qform and sform."""
        return self._image(self.labels)

    @functools.cached_property
    def probabilities(self) -> nibabel.Nifti1Image | None:
        """A 4D float32 image with a volume for each of `probability_labels`, if asked for."""
        return None if self._probabilities is None else self._image(self._probabilities.array)

    def mask(self, label: str | int) -> nibabel.Nifti1Image:
        """Return one structure, chosen by name or number, as ones and zeros."""
        number = next((n for n, name in self.names.items() if label in (n, name)), None)
        if number is None:
            hint = suggestion(str(label), self.names.values())
            raise UsageError(f"the result has no label {label!r}; {hint}")
        return self._image((self.labels == number).view(np.uint8))

    def masked(self) -> nibabel.Nifti1Image:
        """Return the scan with all but the labelled voxels blanked: 0, or air in a CT."""
        header, pieces = self._masked()
        values = np.concatenate([piece.ravel(order="F") for piece in pieces])
        return write.nifti_image(values.reshape(header.get_data_shape(), order="F"), header)

    def _masked(self) -> tuple[Any, Iterator[NDArray[Any]]]:
        if self.labels.shape != self._scan.shape:
            raise UsageError(NEEDS_INPUT_GRID)
        header = self._header(structures.masked_layout(self._scan))
        header.set_intent("none")
        is_ct = self._counted.input.hounsfield
        return header, structures.masked_pieces(self._scan, self.labels, is_ct=is_ct)

    @functools.cached_property
    def _measured(self) -> list[Structure]:
        counted = self._counted.volumes
        return structures.with_intensities(counted, self.labels, self.affine, self._scan)

    @property
    def record(self) -> Record:
        """The input, model, settings and measures. Intensities are measured on first use."""
        warnings = [shareable(text, *(p.parent for p in self._sources)) for text in self.warnings]
        return replace(self._counted, volumes=self._measured, warnings=warnings)

    def summary(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        return msgspec.to_builtins(self.record)

    def planes(self, levels: int = planes.LEVELS) -> list[planes.SliceStack]:
        """Cut the scan and the labels into axial, coronal and sagittal slices."""
        if levels not in self._planes:  # A cohort draws both the preview and the slices from them.
            cut = planes.cut_planes(self._scan, self.labels, self.affine, self._counted, levels)
            self._planes[levels] = cut
        return self._planes[levels]

    @naming_arguments()
    def save(
        self, path: str | os.PathLike[str], *, preview: bool = False, overwrite: bool = False
    ) -> dict[str, Path]:
        """Write the labels to `path`, and beside them the volumes, colour tables and any extras.

        Returns the paths by kind. Of the side files, only an earlier result's are replaced, and an
        earlier result that someone has edited is not replaced at all, unless `overwrite` is set.
        """
        paths = ResultPaths(Path(path).expanduser())
        extras = [*["preview"] * preview, *self._extras]
        mask_files = structures.mask_files(self.names).values() if "masks" in extras else ()
        earlier = paths.check_free(extras, self._sources, mask_files, overwrite=overwrite)
        if earlier and not overwrite:
            paths.refuse_edited(earlier)
        write.check_format(paths.labels, from_dicom=self._scan.dicom is not None, extras=extras)
        self.warn(write.format_warnings(paths.labels, self.affine, self._like))
        saved = self.write_files(paths, self.record, paths.kinds(extras), earlier)
        return {kind: paths[kind] for kind in saved.files}

    def write_files(
        self, paths: ResultPaths, record: Record, kinds: Sequence[str], earlier: Record | None
    ) -> Record:
        """Write some `kinds` of file and `record`, without any check, and return it as saved.

        The files that `record` already lists stay as they are. The `earlier` result's others go.
        """
        edited = record.edited_sha256
        mask_files = structures.mask_files(self.names) if "masks" in kinds else {}
        mesh_files = structures.mask_files(self.names, ".stl") if "meshes" in kinds else {}
        mesh_files = {
            label: name
            for label, name in mesh_files.items()
            if self.volumes[self.names[label]] or f"meshes/{name}" in edited
        }
        record.files = record.files | {kind: paths[kind].name for kind in (*kinds, "record")}
        record.mask_files, record.mesh_files = [*mask_files.values()], [*mesh_files.values()]
        record.file_bytes, record.face_hidden = {}, "preview" in kinds
        with contextlib.ExitStack() as stack:  # on leaving it, the drafts take their names
            single = [kind for kind in reversed(kinds) if kind not in FOLDERS]
            self._write({k: stack.enter_context(atomic_path(paths[k])) for k in single}, record)
            if mask_files:
                ours = {n: name for n, name in mask_files.items() if f"masks/{name}" not in edited}
                folder = stack.enter_context(structures.drafted(paths["masks"]))
                header = self._header(np.broadcast_to(np.uint8(0), self.labels.shape))
                structures.write_masks(folder, self.labels, header, ours)
            if mesh_files:
                ours = {n: name for n, name in mesh_files.items() if f"meshes/{name}" not in edited}
                folder = stack.enter_context(structures.drafted(paths["meshes"]))
                meshes.write_meshes(folder, self.labels, self.affine, ours)
            for file in paths.all_files(earlier) - paths.all_files(record) if earlier else ():
                file.unlink(missing_ok=True)
            for kind in FOLDERS:
                with contextlib.suppress(OSError):
                    paths[kind].rmdir()
            # If this process dies among the renames, a rerun knows that the files are its own.
            record.warnings = self.record.warnings
            RECORD.write(paths["record"], record)
        hashes = {key: sha256_of(f) for key, f in paths.images(record).items() if key not in edited}
        record.written_sha256 = record.written_sha256 | hashes
        record.file_bytes = {k: paths.size(k, record) for k in record.files if k != "record"}
        RECORD.write(paths["record"], record)
        return record

    def _write(self, drafts: dict[str, Path], record: Record) -> None:
        volumes, present = record.volumes, [item for item in record.volumes if item.voxels]
        dicom = {kind: drafts[kind] for kind in DICOM_FORMATS if kind in drafts}
        if "labels" in drafts and names.is_seg(drafts["labels"]):
            dicom = {"rtstruct" if "rtstruct" in self._extras else "seg": drafts["labels"]}
        elif "labels" in drafts:
            segments = colours.slicer_segments(present)
            write.write_labels(drafts["labels"], self.labels, self.affine, self._like, segments)
        for kind, draft in dicom.items():
            from ..files.dicom.derived import DicomContent
            from ..files.dicom.write import write_dicom

            named = {item.label: item.name for item in present or volumes}
            palette = {item.label: item.rgb for item in volumes}
            content = DicomContent(named, palette, self.model, record.voxwarp)
            self.warn(write_dicom(draft, kind, self.labels, self.affine, self._scan.dicom, content))
        rows = ([getattr(item, column) for column in _COLUMNS] for item in volumes)
        write_csv(drafts["volumes"], [utf8(csv_line(row) + "\n") for row in (_COLUMNS, *rows)])
        drafts["slicer"].write_bytes(colours.slicer_table(volumes).encode())
        drafts["itksnap"].write_bytes(colours.itksnap_table(volumes).encode())
        if "preview" in drafts:
            from .preview import preview_png  # OpenCV is slow to import.

            drafts["preview"].write_bytes(preview_png(self.planes(), volumes))
        if self._probabilities is not None:
            header = self._header(self._probabilities.array)
            write.write_nifti(drafts["probabilities"], header, self._probabilities.pieces())
        if "masked" in drafts:
            write.write_nifti(drafts["masked"], *self._masked())

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in (warning for warning in warnings if warning not in self.warnings):
            _log.warning("%s: %s", self._scan.name, warning)
            self.warnings.append(warning)

    def _image(self, array: NDArray[Any]) -> nibabel.Nifti1Image:
        return write.nifti_image(array, self._header(array))
