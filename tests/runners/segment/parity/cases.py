"""The seeded models and made-up scans that both we and the reference programs run."""

from pathlib import Path

from ..phantoms import ct, mri

ANSWERS = Path(__file__).parent / "answers"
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

# Each: the arguments of `nnunet_folder`, and a function that gives the scan's channels.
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
