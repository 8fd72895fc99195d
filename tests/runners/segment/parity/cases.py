"""The seeded models and made-up scans that both we and the reference programs run."""

from pathlib import Path

import numpy as np

from ..phantoms import blobs, ct, image, mri

ANSWERS = Path(__file__).parent / "answers"
TRAINED = Path(__file__).parent / "trained/Dataset901_Organs"
CONFIGURATIONS = ("2d", "3d_lowres", "3d_cascade_fullres")
ZSCORE = ("ZScoreNormalization",)
FLAT = {"kernels": [[1, 3, 3], [3, 3, 3], [3, 3, 3]], "strides": [[1, 1, 1], [1, 2, 2], [2, 2, 2]]}
TORCH_RESAMPLING = {
    f"resampling_fn_{what}{end}": value
    for what in ("data", "probabilities")
    for end, value in (
        ("", "resample_torch_fornnunet"),
        ("_kwargs", {"is_seg": False, "force_separate_z": False}),
    )
}

# Each: the arguments of `nnunet_results`, and a function that gives the scan's channels.
NNUNET = {
    "plain": ({}, lambda: [ct((60, 52, 44), (1.1, 1.2, 2.0), "LPS")]),
    "old-plans-many-classes": (
        {"old_plans": True, "labels": 20, "reader": "NibabelIOWithReorient"},
        lambda: [ct((36, 40, 44), (2.0, 1.8, 1.7), "PSL")],
    ),
    "residual-transposed": (
        {"residual": True, "widths": (6, 12, 12), "transpose": (2, 0, 1), "schemes": ZSCORE}
        | {"window": (16, 24, 32), "spacing": (1.2, 1.5, 1.0)},
        lambda: [mri((50, 60, 44), (1, 1, 1.3))],
    ),
    "thick-slices": (
        {"spacing": (4.0, 1.0, 1.0), "window": (8, 32, 32), "schemes": ZSCORE, **FLAT},
        lambda: [mri((56, 60, 21), (1.3, 1.3, 5.1))],
    ),
    "thin-to-thick": (
        {"spacing": (5.0, 1.2, 1.2), "window": (8, 32, 32), "trainer": "nnUNetTrainerBN", **FLAT},
        lambda: [ct((56, 60, 41), (1.0, 1.0, 2.1))],
    ),
    "channels-regions-folds-mirroring": (
        {
            "schemes": (*ZSCORE, "RescaleTo01Normalization", *ZSCORE),
            "masked": True,
            "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "rim": 3, "ignore": 4},
            "regions": [1, 2, 3],
            "folds": (0, 1),
            "mirror": (0, 1, 2),
        },
        lambda: [mri((44, 40, 36), (1.4, 1.4, 1.4), seed=seed) for seed in range(3)],
    ),
    "smaller-than-window": (
        {"mirror": (1,), "resampling": TORCH_RESAMPLING, "reader": "SimpleITKIOWithReorient"},
        lambda: [ct((15, 70, 64), (1.3, 1.0, 1.0), "IAL")],
    ),
    "2d": (
        {"spacing": (1.2, 1.0), "window": (32, 24), "mirror": (0, 1), "folds": (0, 1)},
        lambda: [ct((56, 60, 13), (0.8, 0.9, 4.0), "LPS")],
    ),
    "2d-residual-transposed-many-classes": (
        {"spacing": (1.3, 1.3), "window": (48, 32), "mirror": (1,), "transpose": (2, 0, 1)}
        | {"residual": True, "labels": 12, "schemes": ZSCORE},
        lambda: [mri((23, 60, 44), (1.5, 1, 1.1))],
    ),
    "2d-old-plans": (
        {"spacing": (1.0, 1.0), "window": (32, 32), "old_plans": True},
        lambda: [ct((50, 44, 9), (1, 1, 2))],
    ),
    "cascade": (
        {"lowres": (2.6, 2.4, 2.4), "mirror": (2,)},
        lambda: [ct((60, 52, 44), (1.1, 1.2, 2.0), "LPS")],
    ),
    "cascade-thick-regions": (
        {"lowres": (5.0, 1.9, 1.9), "spacing": (4.0, 1.0, 1.0), "window": (8, 32, 32), **FLAT}
        | {"schemes": ZSCORE * 2, "masked": True, "regions": [1, 2, 3]}
        | {"labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "rim": 3}},
        lambda: [mri((56, 60, 21), (1.3, 1.3, 5.1), seed=seed) for seed in range(2)],
    ),
}

TOTALSEG = {
    "totalseg": lambda: ct((64, 60, 34), (1.1, 1.1, 2.5), "LAS"),
    "totalseg-fast": lambda: ct((70, 64, 50), (2.2, 2.2, 2.5), "LPS"),
    "totalseg-mr": lambda: mri((40, 64, 56), (2.0, 1.2, 1.2), "PIR"),
}

SYNTH = {
    "1mm": lambda: mri((61, 70, 58), (1, 1, 1), "RAS"),
    "thick": lambda: mri((90, 24, 77), (0.8, 3.1, 0.9), "LSP"),
}


def organs(seed, shape=(36, 34, 20), spacing=(1, 1, 2)):
    """A scan and its labels: a ball with a bright core, among specks that look like the ball."""
    random = np.random.RandomState(seed)
    places = np.moveaxis(np.indices(shape), 0, -1) / shape

    def ball(centre, radius):
        return np.linalg.norm(places - centre, axis=-1) < radius

    centre = random.uniform(0.42, 0.58, 3)
    labels = ball(centre, 0.27).astype(np.uint8) + ball(centre + 0.04, 0.15)
    specks = sum(ball(random.choice([0.15, 0.85], 3), 0.09) for _ in range(3)) > 0
    values = 200 + 250 * np.maximum(labels, specks).astype(int) + random.normal(0, 60, shape)
    return image(np.round(values).astype(np.int16), spacing), labels


def unseen_organs():
    return organs(9, (44, 40, 18), (0.85, 0.9, 2.4))[0]


def label_pair():
    """Predicted and reference labels that differ in places, and reach the edge of the grid."""
    fields = (blobs((40, 36, 22), 1) + share * blobs((40, 36, 22), 2) for share in (0.15, 0))
    pair = [np.digitize(values[4:], (0.3, 0.5, 0.7)).astype(np.uint8) for values in fields]
    pair[0][30:34, :3, :3] = 3  # far from the rest
    return [image(labels, (0.8, 1.1, 2.5), "LPS") for labels in pair]


def monai_scan():
    return ct((60, 52, 33), (1.1, 1.2, 2.6), "LPS")


MONAI_TOML = """
version = 1
[segment]
before = [
  {{ step = "orient", axes = "RAS" }},
  {{ step = "resample", spacing = [1.5, 1.5, 2], align = "origin" }},
  {{ step = "rescale", range = [-157, 264] }},
]
[segment.network]
file = "unet.onnx"
window = [24, 16, 48]
overlap = 0.25
tiling = "monai"
blend = "{blend}"
"""
