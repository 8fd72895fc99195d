"""Random appearance of each tissue in three families of contrast, with white matter at 1.

`t1` covers spoiled gradient echoes, MPRAGE and MP2RAGE; `t2` runs from proton density to heavy
T2 weighting; `flair` is T2 weighting with dark fluid.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .tissues import T

FAMILIES = ("t1", "t2", "flair")
Spans = dict[int, tuple[float, float]]

_FLUID = [T.VENTRICLE, T.HORN, T.THIRD, T.FOURTH, T.CSF, T.SULCUS, T.CSF_2, T.CSF_3]

# Brightness on a scale from cortex (0) to white matter (1).
_BETWEEN: dict[str, Spans] = {
    "t1": {
        T.CEREBELLAR_WHITE: (0.7, 1.15), T.CEREBELLAR_CORTEX: (-0.15, 0.35),
        T.THALAMUS: (0.25, 0.7), T.CAUDATE: (0.05, 0.45), T.PUTAMEN: (0.25, 0.65),
        T.PALLIDUM: (0.65, 1.05), T.HIPPOCAMPUS: (-0.1, 0.25), T.AMYGDALA: (-0.05, 0.25),
        T.ACCUMBENS: (0.0, 0.35), T.DIENCEPHALON: (0.6, 1.0), T.STEM: (0.6, 1.05),
        T.CLAUSTRUM: (0.35, 1.0), T.SUBCORTICAL: (0.68, 0.98), T.NERVE: (0.2, 1.0),
        T.CORD: (0.5, 1.0),
    },
    "t2": {
        T.CEREBELLAR_WHITE: (0.5, 1.1), T.CEREBELLAR_CORTEX: (-0.35, 0.35),
        T.THALAMUS: (0.2, 0.85), T.CAUDATE: (-0.1, 0.5), T.PUTAMEN: (0.1, 1.0),
        T.PALLIDUM: (0.6, 1.8), T.HIPPOCAMPUS: (-0.45, 0.15), T.AMYGDALA: (-0.3, 0.2),
        T.ACCUMBENS: (-0.2, 0.35), T.DIENCEPHALON: (0.5, 1.2), T.STEM: (0.4, 1.1),
        T.CLAUSTRUM: (0.2, 1.0), T.SUBCORTICAL: (0.8, 1.1), T.NERVE: (0.5, 1.2),
        T.CORD: (0.4, 1.0),
    },
    "flair": {
        T.CEREBELLAR_WHITE: (0.2, 1.3), T.CEREBELLAR_CORTEX: (-0.3, 1.1),
        T.THALAMUS: (0.3, 1.2), T.CAUDATE: (0.0, 1.2), T.PUTAMEN: (0.3, 1.8),
        T.PALLIDUM: (0.9, 2.5), T.HIPPOCAMPUS: (-0.6, 0.5), T.AMYGDALA: (-0.6, 0.4),
        T.ACCUMBENS: (-0.4, 0.6), T.DIENCEPHALON: (0.5, 1.6), T.STEM: (0.2, 1.15),
        T.CLAUSTRUM: (0.1, 1.0), T.SUBCORTICAL: (0.3, 1.3), T.NERVE: (0.4, 1.2),
        T.CORD: (0.2, 1.0),
    },
}  # fmt: skip

# Brightness outside the brain, which depends on the sequence more than on the contrast inside.
_OUTSIDE: dict[str, Spans] = {
    "t1": {
        T.ARTERY: (0.1, 1.8), T.EYE: (0.05, 0.4), T.SOFT: (0.35, 1.0), T.FAT: (0.5, 2.2),
        T.MUSCLE: (0.4, 0.8), T.MUCOSA: (0.3, 0.9), T.SKIN: (0.3, 1.3), T.VEIN: (0.15, 0.9),
        T.BONE: (0.02, 0.3), T.MARROW: (0.1, 1.5),
    },
    "t2": {
        T.ARTERY: (0.05, 0.7), T.EYE: (1, 1), T.SOFT: (0.3, 1.3), T.FAT: (0.3, 2.8),
        T.MUSCLE: (0.25, 1.0), T.MUCOSA: (0.6, 2.2), T.SKIN: (0.3, 1.8), T.VEIN: (0.05, 1.1),
        T.BONE: (0.03, 0.4), T.MARROW: (0.15, 1.7),
    },
    "flair": {
        T.ARTERY: (0.05, 0.6), T.EYE: (0.05, 0.5), T.SOFT: (0.25, 1.2), T.FAT: (0.25, 2.8),
        T.MUSCLE: (0.25, 0.8), T.MUCOSA: (0.5, 1.7), T.SKIN: (0.25, 1.8), T.VEIN: (0.05, 0.9),
        T.BONE: (0.03, 0.35), T.MARROW: (0.1, 1.7),
    },
}  # fmt: skip

# Largest strength of fine and of broad texture, in units of the cortex-to-white difference.
_TEXTURE = {
    T.CORTEX: (0.12, 0.2), T.CEREBELLAR_CORTEX: (0.4, 0.15), T.FOLIA_RIM: (0.45, 0.15),
    T.HIPPOCAMPUS: (0.3, 0.12), T.DIENCEPHALON: (0.2, 0.25), T.STEM: (0.15, 0.22),
    T.CLAUSTRUM: (0.2, 0.25), T.PLEXUS: (0.5, 0.3), T.HORN_PLEXUS: (0.4, 0.3),
    T.WHITE: (0.07, 0.09), T.LESION: (0.15, 0.2),
}  # fmt: skip


@dataclass(frozen=True)
class Palette:
    """How one scan shows each tissue. The arrays are indexed by `T`."""

    mean: NDArray[np.float32]
    fine: NDArray[np.float32]  # strength of fine texture
    broad: NDArray[np.float32]
    lesion: float  # brightness of diseased white matter
    unit: float  # about the brain's median brightness, which the pipeline scales to 1


def draw_palette(family: str, rng: Generator) -> Palette:
    between = rng.uniform
    cortex, fluid, lesion, unit = _draw_levels(family, rng)
    gap = 1 - cortex
    if family == "flair":  # iron shows in the nuclei even where the cortex hardly does
        gap = min(gap, -between(0.1, 0.25))

    mean = np.zeros(len(T))
    mean[[T.WHITE, T.CORTEX, T.LESION]] = 1, cortex, 1 + (lesion - 1) * between(0.3, 1.1)
    shared = rng.random()  # the nuclei change together, with field strength and age
    for tissue, (low, high) in _BETWEEN[family].items():
        share = low + (high - low) * (0.35 * shared + 0.65 * rng.random())
        mean[tissue] = 1 - gap * (1 - share)
    for tissue, span in _OUTSIDE[family].items():
        mean[tissue] = between(*span)

    def blend(tissue: int, start: float, end: float, low: float, high: float) -> None:
        mean[tissue] = start + (end - start) * between(low, high)

    mean[_FLUID] = fluid
    for tissue in (T.THIRD, T.FOURTH, T.CSF, T.CSF_2, T.CSF_3):
        blend(tissue, fluid, cortex, -0.1, 0.25)
    blend(T.HORN, fluid, cortex, 0, 0.3)
    blend(T.SULCUS, fluid, cortex, 0, 0.6)
    blend(T.VESSEL, fluid, 1, 0.1, 0.9)
    blend(T.PLEXUS, fluid, cortex, 0.2, 1.3 if family == "flair" else 1)
    blend(T.HORN_PLEXUS, fluid, cortex, 0.4, 1)
    blend(T.DURA, mean[T.BONE], cortex, 0, 1.1)
    blend(T.TENTORIUM, fluid, 0.6 if family == "t2" else cortex, 0, 1)
    if rng.random() < 0.3:  # a young head: the meninges lie close to the cortex
        blend(T.CSF_2, fluid, cortex, 0, 1)
        mean[T.CSF_3] = between(0.05, 0.5)
    if family != "t1" and rng.random() < 0.25:  # flowing fluid takes a false brightness
        for tissue in (T.THIRD, T.FOURTH):
            blend(tissue, fluid, 1.1, 0, 1)
    if family == "t2":
        mean[T.EYE] = fluid * between(0.8, 1.1)
    if family == "t1" and rng.random() < 0.06:  # a contrast agent
        mean[[T.VEIN, T.ARTERY, T.MUCOSA]] = between(1, 2, 3)
        mean[[T.PLEXUS, T.DURA, T.TENTORIUM]] = between(0.5, 1.4, 3)
    fade = between(0.2, 0.9)
    for tissue, share in ((T.THALAMUS_1, 1), (T.THALAMUS_2, 0.7), (T.THALAMUS_3, 0.35)):
        mean[tissue] = mean[T.THALAMUS] + (1 - mean[T.THALAMUS]) * fade * share
    blend(T.BY_STRIATUM, 1, mean[[T.CAUDATE, T.PUTAMEN]].mean(), 0, 0.35)
    blend(T.BY_HIPPOCAMPUS, 1, mean[T.HIPPOCAMPUS], 0.1, 0.55)
    blend(T.FOLIA_RIM, mean[T.CEREBELLAR_CORTEX], mean[T.CEREBELLAR_WHITE], -0.05, 0.25)
    mean[[T.DENTATE, T.CAUDATE_RIM, T.PUTAMEN_RIM]] = mean[
        [T.CEREBELLAR_WHITE, T.CAUDATE, T.PUTAMEN]
    ]
    if family == "flair":  # the striatum shows smaller than in a T1
        mean[T.BY_STRIATUM] = 1
        blend(T.CAUDATE_RIM, mean[T.CAUDATE], 1, 0.2, 1.1)
        blend(T.PUTAMEN_RIM, mean[T.PUTAMEN], 1, 0.2, 1.1)
    if family != "t1":  # iron darkens the core, and the branches may be lost among the folia
        blend(T.CEREBELLAR_WHITE, mean[T.DENTATE], mean[T.CEREBELLAR_CORTEX], 0.1, 1)
        mean[T.DENTATE] -= abs(gap) * between(0, 0.8)

    texture = np.full((len(T), 2), 0.14 * abs(gap))
    for tissue, strengths in _TEXTURE.items():
        texture[tissue] = np.multiply(strengths, abs(gap))
    if family != "t1":  # tracts, iron and the layers of the cortex all show more
        texture[:, 1] *= 1.7
        texture[[T.WHITE, T.SUBCORTICAL], 1] = 0.25 * abs(gap)
        texture[[T.DENTATE, T.PUTAMEN, T.PALLIDUM], 1] = 0.5 * abs(gap)
        texture[[T.CEREBELLAR_CORTEX, T.PLEXUS], 0] += 0.12 * abs(fluid - cortex)
    texture[_FLUID] = 0.04
    outer = [T.CSF, T.SULCUS, T.CSF_2, T.CSF_3, T.DURA, T.TENTORIUM]
    texture[outer] = 0.16 * max(cortex, fluid)
    outside = list(_OUTSIDE[family])
    texture[outside] = 0.35 * mean[outside, None]
    texture[T.EYE] *= 0.3
    texture[T.SOFT] = 0.3, 0.45
    texture *= between(0.2, 1, texture.shape)
    texture[T.AIR] = 0
    return Palette(*np.vstack([mean, texture.T]).astype(np.float32), lesion, unit)


def _draw_levels(family: str, rng: Generator) -> tuple[float, float, float, float]:
    """The brightness of cortex, fluid and lesions, and the palette's unit."""
    between = rng.uniform
    if family == "t1":
        cortex = between(0.5, 0.76) if rng.random() < 0.7 else between(0.38, 0.9)
        lesion, unit = (1 - (1 - cortex) * between(*span) for span in ((0.4, 1.4), (0.45, 0.9)))
        return cortex, cortex * between(0.08, 0.58), lesion, unit
    if family == "flair":
        cortex = between(0.92, 1.15) if rng.random() < 0.65 else between(1.1, 1.6)
        unit = 1 + (cortex - 1) * between(-0.2, 0.7) - between(0, 0.05)
        return cortex, between(0.04, 0.4), cortex * between(1.2, 1.8), unit
    if rng.random() < 0.45:  # proton density
        cortex = between(1.1, 1.4)
        fluid, lesion = cortex * between(0.82, 1.25), cortex * between(1, 1.3)
    else:
        cortex = between(1.15, 1.8)
        fluid = cortex * between(1.3, 3)
        lesion = cortex + (fluid - cortex) * between(0, 0.55)
    return cortex, fluid, lesion, 1 + (cortex - 1) * between(0.5, 1.1)
