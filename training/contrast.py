"""Random T1-like appearance of each tissue, with white matter at 1."""

import numpy as np
from numpy.typing import NDArray

from .anatomy import T

_FLUID = [T.VENTRICLE, T.HORN, T.THIRD, T.FOURTH, T.CSF, T.SULCUS, T.CSF_2, T.CSF_3]

# Brightness on a scale from cortex (0) to white matter (1).
_BETWEEN = {
    T.CEREBELLAR_WHITE: (0.7, 1.15), T.CEREBELLAR_CORTEX: (-0.15, 0.35), T.THALAMUS: (0.25, 0.7),
    T.CAUDATE: (0.05, 0.45), T.PUTAMEN: (0.25, 0.65), T.PALLIDUM: (0.65, 1.05),
    T.HIPPOCAMPUS: (-0.1, 0.25), T.AMYGDALA: (-0.05, 0.25), T.ACCUMBENS: (0.0, 0.35),
    T.DIENCEPHALON: (0.6, 1.0), T.STEM: (0.6, 1.05), T.LESION: (0.0, 1.2), T.VESSEL: (-0.6, 0.6),
    T.CLAUSTRUM: (0.35, 1.0), T.SUBCORTICAL: (0.8, 1.0), T.NERVE: (0.2, 1.0), T.CORD: (0.5, 1.0),
}  # fmt: skip

# Brightness outside the brain, which depends on the sequence more than on the contrast inside.
_OUTSIDE = {
    T.ARTERY: (0.1, 1.8), T.EYE: (0.05, 0.4), T.SOFT: (0.35, 1.0), T.FAT: (0.5, 2.2),
    T.MUSCLE: (0.4, 0.8), T.MUCOSA: (0.3, 0.9), T.SKIN: (0.3, 1.3), T.VEIN: (0.15, 0.9),
    T.BONE: (0.02, 0.3), T.MARROW: (0.1, 1.5),
}  # fmt: skip

# Largest strength of fine and of broad texture, in units of the cortex-to-white difference.
_TEXTURE = {
    T.CORTEX: (0.12, 0.2), T.CEREBELLAR_CORTEX: (0.4, 0.15), T.FOLIA_RIM: (0.45, 0.15),
    T.HIPPOCAMPUS: (0.3, 0.12), T.DIENCEPHALON: (0.2, 0.25), T.STEM: (0.15, 0.22),
    T.CLAUSTRUM: (0.2, 0.25), T.PLEXUS: (0.5, 0.3), T.HORN_PLEXUS: (0.4, 0.3),
    T.WHITE: (0.07, 0.09), T.LESION: (0.15, 0.2),
}  # fmt: skip


def draw_palette(rng: np.random.Generator) -> NDArray[np.float32]:
    """(3, tissues): mean brightness, strength of fine texture, strength of broad texture."""
    between = rng.uniform
    cortex = between(0.5, 0.76) if rng.random() < 0.7 else between(0.38, 0.9)
    fluid = cortex * between(0.08, 0.58)
    gap = 1 - cortex

    mean = np.zeros(len(T))
    mean[[T.WHITE, T.CORTEX]] = 1, cortex
    shared = rng.random()  # the nuclei brighten together, as field strength and age change
    for tissue, (low, high) in _BETWEEN.items():
        mean[tissue] = cortex + gap * (low + (high - low) * (0.35 * shared + 0.65 * rng.random()))
    for tissue, span in _OUTSIDE.items():
        mean[tissue] = between(*span)

    def blend(tissue: int, start: float, end: float, low: float, high: float) -> None:
        mean[tissue] = start + (end - start) * between(low, high)

    mean[_FLUID] = fluid
    for tissue in (T.THIRD, T.FOURTH, T.CSF, T.CSF_2, T.CSF_3):
        blend(tissue, fluid, cortex, -0.1, 0.25)
    blend(T.HORN, fluid, cortex, 0, 0.4)
    blend(T.SULCUS, fluid, cortex, 0, 0.6)
    blend(T.PLEXUS, fluid, cortex, 0.2, 1)
    blend(T.HORN_PLEXUS, fluid, cortex, 0.4, 1)
    blend(T.DURA, mean[T.BONE], cortex, 0, 1.1)
    blend(T.TENTORIUM, fluid, cortex, 0, 1)
    if rng.random() < 0.3:  # a young head: the meninges lie close to the cortex
        blend(T.CSF_2, fluid, cortex, 0, 1)
        mean[T.CSF_3] = between(0.05, 0.5)
    fade = between(0.2, 0.9)
    for tissue, share in ((T.THALAMUS_1, 1), (T.THALAMUS_2, 0.7), (T.THALAMUS_3, 0.35)):
        mean[tissue] = mean[T.THALAMUS] + (1 - mean[T.THALAMUS]) * fade * share
    blend(T.PUTAMEN_RIM, mean[T.PUTAMEN], 1, 0, 0.4)
    blend(T.CAUDATE_RIM, mean[T.CAUDATE], 1, 0, 0.4)
    blend(T.FOLIA_RIM, mean[T.CEREBELLAR_CORTEX], mean[T.CEREBELLAR_WHITE], 0, 0.5)

    texture = np.full((len(T), 2), 0.14 * gap)
    for tissue, strengths in _TEXTURE.items():
        texture[tissue] = np.multiply(strengths, gap)
    texture[_FLUID] = 0.04
    texture[[T.CSF, T.SULCUS, T.CSF_2, T.CSF_3, T.DURA, T.TENTORIUM]] = 0.16 * cortex
    texture[list(_OUTSIDE)] = 0.35 * mean[list(_OUTSIDE), None]
    texture[T.SOFT] = 0.3, 0.45
    texture *= between(0.2, 1, texture.shape)
    texture[T.AIR] = 0
    return np.vstack([mean, texture.T]).astype(np.float32)
