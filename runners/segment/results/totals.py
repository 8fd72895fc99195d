"""The usual sums of brain structures, for models that number them as FreeSurfer does."""

from __future__ import annotations

from .record import Record, Structure

_LEFT_CORTEX, _RIGHT_CORTEX = {3, *range(1001, 1036)}, {42, *range(2001, 2036)}
_SUBCORTICAL = {10, 11, 12, 13, 17, 18, 26, 28, 49, 50, 51, 52, 53, 54, 58, 60}
_GREY_MATTER = _LEFT_CORTEX | _RIGHT_CORTEX | _SUBCORTICAL | {8, 47}
_WHITE_MATTER = {2, 41, 7, 46}
_BRAIN_STEM = {16}

TOTALS: dict[str, set[int]] = {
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


def totals(record: Record) -> dict[str, list[Structure]]:
    """Return the structures of each total. There are none if only some labels were computed."""
    names = {item.label: item.name for item in record.volumes}
    freesurfer = "white" in names.get(2, "").lower() and "white" in names.get(41, "").lower()
    if not freesurfer or record.settings.get("labels"):
        return {}
    return {
        name: [item for item in record.volumes if item.label in labels]
        for name, labels in TOTALS.items()
        if labels & names.keys() and name not in names.values()
    }
