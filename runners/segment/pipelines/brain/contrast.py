"""A scan's contrast. Each family has a labeller: `t1`, `flair`, and `t2` with proton density."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry.affines import Matrix, moved
from ...geometry.fields import Floats

# Places in the atlas, in mm: where the label maps most agree on each kind of tissue.
_AMYGDALA, _MIDBRAIN, _CAPSULE, _VENTRICLES = (22, 12, -24), (6, -4, -22), (26, 4, 14), (0, 26, 6)
# The amygdala against white matter. In between are saturated T1s and the flattest FLAIRs.
_SURELY_T1, _NEVER_T1 = 0.9, 1.06
_DARK_FLUID, _BRIGHT_FLUID = 0.6, 2.0  # of white matter
_T2_FLUID = 1.3  # of the cortex's brightness; proton density has less


def labeller_name(family: str) -> str:
    """Return the name of a family's labeller in the file of weights."""
    return "labeller" if family == "t1" else f"labeller_{family}"


def likely_families(image: Floats, to_atlas: Matrix) -> tuple[str, ...]:
    """The families that a scan may belong to, in the order to try them.

    Only in a T1 is the amygdala darker than the white matter near it. Of the others, only FLAIR
    has dark ventricles. Places so close together share the scanner's bias.
    """

    def around(place: tuple[int, int, int], reach_mm: int = 6) -> Floats:
        steps = np.mgrid[(slice(-reach_mm, reach_mm + 1, 2),) * 3].reshape(3, -1).T
        points = steps[np.linalg.norm(steps, axis=1) <= reach_mm] + place
        voxels = moved(np.linalg.inv(to_atlas), np.vstack([points, points * (-1, 1, 1)]))
        return ndimage.map_coordinates(image, voxels.T, order=1)

    grey, *whites = (np.median(around(place)) for place in (_AMYGDALA, _MIDBRAIN, _CAPSULE))
    white = float(np.mean(whites))
    if grey < _SURELY_T1 * white:
        return ("t1",)
    darkest, brightest = np.quantile(around(_VENTRICLES, 10), (0.05, 0.9)) / max(white, 1e-6)
    dark = darkest < _DARK_FLUID and brightest < _BRIGHT_FLUID
    others = ("flair", "t2") if dark else ("t2", "flair")
    return ("t1", *others) if grey <= _NEVER_T1 * white else others


def centred(image: Floats, brain: Floats, family: str) -> Floats:
    """Brightness as a labeller takes it, given a sample of the brain's.

    A T1 is measured against its white matter, and the others against their median. T2 is turned
    over, which makes it much like T1.
    """
    if family == "t1":
        return np.clip(image * np.float32(3 / np.quantile(brain, 0.8)) - 2.1, -2.1, 2.7)
    squashed = np.tanh(image * np.float32(1.4 / np.median(brain)) - 1.4)
    return np.asarray(0.3 + (-2.5 if family == "t2" else 2.5) * squashed, np.float32)


def contrast_seen(labels: NDArray[np.uint8], image: Floats, family: str) -> str | None:
    """T1, T2, PD or FLAIR. None if the tissues' brightness doesn't bear the family out."""
    labels, image = labels[::3, ::3, ::3].ravel(), image[::3, ::3, ::3].ravel()
    tissues = [image[np.isin(labels, pair)] for pair in ((4, 43), (3, 42), (2, 41))]
    if not all(map(len, tissues)):
        return None
    fluid, cortex, white = map(np.median, tissues)
    if family == "t1":
        return "T1" if fluid < cortex < white else None
    if family == "flair":
        return "FLAIR" if fluid < 0.8 * white < cortex else None
    if not 0.8 * white < fluid or not white < cortex:
        return None
    return "T2" if fluid > _T2_FLUID * cortex else "PD"
