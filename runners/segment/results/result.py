"""What `Segmenter` returns."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...._common.errors import UsageError
from ...._common.files import atomic_path
from ....configs.schema import suggestion
from ....ops.arrays import volume
from ..files import Scan, names, write
from ..options import NEEDS_INPUT_GRID
from ..pipelines.protocol import Labelled
from ..recipes import Recipe
from . import colours, masks, measures, records

if TYPE_CHECKING:
    import nibabel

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
        self, scan: Scan, recipe: Recipe, labelled: Labelled, record: dict[str, Any]
    ) -> None:
        self.labels, self.affine = labelled.labels, labelled.grid.affine
        self.model, self.names, self.warnings = recipe.name, dict(recipe.names), list[str]()
        self._scan, self._grid, self._probabilities = scan, labelled.grid, labelled.probabilities
        self._record, self._findings, chosen = record, labelled.findings, recipe.spec.colours
        self._extras = recipe.options.extras
        self._like = scan.header if recipe.options.grid == "input" else None
        self._of_head = recipe.spec.region == "head"
        self._colours = {n: colours.label_colour(n, chosen.get(n)) for n in self.names}
        counts = volume.count_labels(self.labels)
        self._voxels = {label: int(counts[label]) for label in self.names}
        voxel_ml = abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000
        self.volumes = {name: self._voxels[n] * voxel_ml for n, name in self.names.items()}

    @functools.cached_property
    def image(self) -> nibabel.Nifti1Image:
        """The labels as a nibabel image, with the scan's own qform and sform."""
        return self._image(self.labels)

    @functools.cached_property
    def probabilities(self) -> nibabel.Nifti1Image | None:
        """4D float32 with a volume for each of `probability_labels`, if they were asked for."""
        return None if self._probabilities is None else self._image(self._probabilities.array)

    @property
    def probability_labels(self) -> tuple[int, ...]:
        return () if self._probabilities is None else self._probabilities.labels

    def mask(self, label: str | int) -> nibabel.Nifti1Image:
        """One structure, by name or number, as ones and zeros."""
        number = next((n for n, name in self.names.items() if label in (n, name)), None)
        if number is None:
            hint = suggestion(str(label), self.names.values())
            raise UsageError(f"the result has no label {label!r}; {hint}")
        return self._image((self.labels == number).view(np.uint8))

    def masked(self) -> nibabel.Nifti1Image:
        """The scan with all but the labelled voxels blanked: 0, or air in a CT."""
        header, pieces = self._masked()
        values = np.concatenate([piece.ravel(order="F") for piece in pieces])
        return write.nifti_image(values.reshape(header.get_data_shape(), order="F"), header)

    def _masked(self) -> tuple[Any, Iterator[NDArray[Any]]]:
        if self._record["settings"]["grid"] != "input":
            raise UsageError(NEEDS_INPUT_GRID)
        header = write.nifti_header(masks.masked_layout(self._scan), self.affine, self._like)
        header.set_intent("none")
        is_ct = self._record["input"]["hounsfield"]
        return header, masks.masked_pieces(self._scan, self.labels, is_ct=is_ct)

    @functools.cached_property
    def _measures(self) -> dict[int, dict[str, Any]]:
        return measures.measure(measures.scan_on(self._grid, self._scan), self.labels, self.names)

    def summary(self) -> dict[str, Any]:
        """What the JSON record holds: input, model, weight hashes, settings and measures."""
        rows = [
            {
                "label": label,
                "name": name,
                "colour": "#" + bytes(self._colours[label]).hex(),
                "voxels": self._voxels[label],
                "ml": round(self.volumes[name], 6),
                **self._measures[label],
            }
            for label, name in self.names.items()
        ]
        extra = {"probability_labels": list(self.probability_labels)} if self._probabilities else {}
        own = {**self._findings, "warnings": list(self.warnings), "volumes": rows, **extra}
        return self._record | own

    def save(self, path: str | os.PathLike[str], *, preview: bool = False) -> dict[str, Path]:
        """Write the labels to `path`, and beside them the volumes, colour tables and any extras.

        Returns the paths by kind. Of the side files, only an earlier result's are replaced.
        """
        paths = records.ResultPaths(Path(path).expanduser())
        kinds = records.result_kinds(preview=preview, extras=self._extras)
        if any(records.is_source(paths[kind], self._record["input"]["files"]) for kind in kinds):
            raise UsageError(f"{path}: would replace the scan itself")
        write.check_format(paths.labels, from_dicom=self._scan.dicom is not None)
        mask_files = masks.mask_files(self.names) if "masks" in kinds else {}
        earlier = paths.check_free(kinds, mask_files.values())
        self._warn(write.format_warnings(paths.labels, self.affine, self._like))
        files = {kind: paths[kind].name for kind in kinds}
        with contextlib.ExitStack() as stack:  # on leaving it, the drafts take their names
            single = [kind for kind in reversed(kinds) if kind != "masks"]
            drafts = {kind: stack.enter_context(atomic_path(paths[kind])) for kind in single}
            self._write(drafts)
            if mask_files:
                drafts["masks"] = stack.enter_context(masks.drafted(paths["masks"]))
                self._write_masks(drafts["masks"], mask_files)
            sizes = {kind: _size(drafts[kind]) for kind in kinds[:-1]}
            listed = {"mask_files": list(mask_files.values())} if mask_files else {}
            content = {**self.summary(), "files": files, "file_bytes": sizes, **listed}
            drafts["record"].write_bytes(records.versioned_json("voxwarp-segment", content))
            for kind in earlier:
                if kind not in single:
                    paths.remove(kind)
            # If this process dies among the renames, a rerun knows that the files are its own.
            claim = {"files": files, **listed}
            records.write_bytes(paths["record"], records.versioned_json("voxwarp-segment", claim))
        return {kind: paths[kind] for kind in kinds}

    def _write(self, drafts: dict[str, Path]) -> None:
        shown = self.names, self._colours
        present = {label: name for label, name in self.names.items() if self._voxels[label]}
        if names.is_seg(drafts["labels"]):
            from ..files.dicom.seg import SegContent, write_seg

            content = SegContent(
                present or self.names, self._colours, self.model, self._record["voxwarp"]
            )
            stack = self._scan.dicom
            self._warn(write_seg(drafts["labels"], self.labels, self.affine, stack, content))
        else:
            segments = colours.slicer_segments(present, self._colours)
            write.write_labels(drafts["labels"], self.labels, self.affine, self._like, segments)
        columns = ("label", "name", "voxels", "ml", *measures.MEASURES)
        rows = ([row[column] for column in columns] for row in self.summary()["volumes"])
        drafts["volumes"].write_bytes(records.csv_bytes([columns, *rows]))
        drafts["slicer"].write_bytes(colours.slicer_table(*shown).encode())
        drafts["itksnap"].write_bytes(colours.itksnap_table(*shown).encode())
        if "preview" in drafts:
            from .preview import preview_png

            is_ct = self._record["input"]["hounsfield"]
            png = preview_png(self._scan, self.labels, self._grid, self._colours, is_ct=is_ct)
            drafts["preview"].write_bytes(png)
        if self._probabilities is not None:
            header = write.nifti_header(self._probabilities.array, self.affine, self._like)
            write.write_nifti(drafts["probabilities"], header, self._probabilities.pieces())
        if "masked" in drafts:
            write.write_nifti(drafts["masked"], *self._masked())

    def _write_masks(self, folder: Path, files: dict[int, str]) -> None:
        header = write.nifti_header(
            np.broadcast_to(np.uint8(0), self.labels.shape), self.affine, self._like
        )
        for label, name in files.items():
            write.write_nifti(folder / name, header, masks.mask_pieces(self.labels, label))

    def _warn(self, warnings: list[str]) -> None:
        for warning in (warning for warning in warnings if warning not in self.warnings):
            _log.warning("%s: %s", self._scan.name, warning)
            self.warnings.append(warning)

    def _image(self, array: NDArray[Any]) -> nibabel.Nifti1Image:
        return write.nifti_image(array, write.nifti_header(array, self.affine, self._like))


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
