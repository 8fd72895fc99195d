"""The usual sums of brain structures, for models that number them as FreeSurfer does."""

from __future__ import annotations

from .record import Record, Structure

_LEFT_CORTEX, _RIGHT_CORTEX = {3, *range(1001, 1036)}, {42, *range(2001, 2036)}
_SUBCORTICAL = {10, 11, 12, 13, 17, 18, 26, 28, 49, 50, 51, 52, 53, 54, 58, 60}
_GREY_MATTER = _LEFT_CORTEX | _RIGHT_CORTEX | _SUBCORTICAL | {8, 47}
_WHITE_MATTER = {2, 41, 7, 46}
_BRAIN_STEM = {16}
# The Desikan-Killiany regions of each lobe, as FreeSurfer's documentation groups them.
_REGIONS_OF_LOBES = {
    "frontal_cortex": {3, 12, 14, 17, 18, 19, 20, 24, 27, 28, 32},
    "parietal_cortex": {8, 22, 25, 29, 31},
    "temporal_cortex": {1, 6, 7, 9, 15, 16, 30, 33, 34},
    "occipital_cortex": {5, 11, 13, 21},
    "cingulate_cortex": {2, 10, 23, 26},
    "insular_cortex": {35},
}

LOBES = {
    f"{side}_{lobe}": {first + region for region in regions}
    for lobe, regions in _REGIONS_OF_LOBES.items()
    for side, first in (("left", 1000), ("right", 2000))
}
TOTALS: dict[str, set[int]] = {
    **LOBES,
    "left_cerebral_cortex": _LEFT_CORTEX,
    "right_cerebral_cortex": _RIGHT_CORTEX,
    "cerebral_cortex": _LEFT_CORTEX | _RIGHT_CORTEX,
    "subcortical_grey_matter": _SUBCORTICAL,
    "grey_matter": _GREY_MATTER,
    "white_matter": _WHITE_MATTER,
    "ventricles": {4, 5, 14, 15, 43, 44},
    "brain": _GREY_MATTER | _WHITE_MATTER | _BRAIN_STEM,
}
"""The labels of each total. It is left out if a result has none of them, or a label of its name."""


def totals(record: Record) -> list[Structure]:
    """Return each total as a structure of label 0, or none if only some labels were computed."""
    names = {item.label: item.name for item in record.volumes}
    freesurfer = "white" in names.get(2, "").lower() and "white" in names.get(41, "").lower()
    if not freesurfer or record.settings.get("labels"):
        return []
    return [
        _sum(name, [item for item in record.volumes if item.label in labels])
        for name, labels in TOTALS.items()
        if labels & names.keys() and name not in names.values()
    ]


def _sum(name: str, parts: list[Structure]) -> Structure:
    ml, cut_off = sum(part.ml for part in parts), any(part.cut_off for part in parts)
    return Structure(0, name, "", ml=ml, cut_off=cut_off)
