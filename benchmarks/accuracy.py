"""How far `fp16` is from `fp32` on the built-in models, and `fp32` from float64.

    python -m benchmarks.accuracy [labels] [portrait] [float64] [--integer-speed 2]

The choice of integer products depends on the processor. `--integer-speed 2` plans as for one with
VNNI, which rounds the most. The exit status is 1 if a limit is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.liveportrait import seeded_graph
from tests.liveportrait.seeded import seeded_field
from voxwarp.ops import Session
from voxwarp.ops.backends.cpu.native import kernels
from voxwarp.runners import Segmenter

from . import float64, suite_networks
from .networks import write_reference_unet
from .runtimes import ORT, OURS, load
from .segment_process import VOLUMES

_LEAST_DICE, _LEAST_DECIBELS, _FLOAT32_LIMIT = 0.995, 45, 1e-4
_MODELS = ("brain", "brain-parcels", "deepbet", "hippodeep")
_SCANS = ("brain/colin27_t1", "people/miccai2012_1000_t1", "people/nichart_01_flair")


def labels():
    """Yield, for each model, whether every label of every scan agrees well enough."""
    for model in _MODELS:
        weights = VOLUMES.parent / "weights" / model
        options = {"weights": weights} if weights.exists() else {}
        segmenters = [
            Segmenter(model, device="cpu", precision=p, **options) for p in ("fp16", "fp32")
        ]
        least, differing = 1.0, 0.0
        for scan in _SCANS if "brain" in model else _SCANS[:2]:
            rough, exact = (
                s.segment(VOLUMES / f"{scan}.nii.gz").labels.ravel() for s in segmenters
            )
            size = int(max(rough.max(), exact.max())) + 1
            both, a, b = (
                np.bincount(x, minlength=size) for x in (rough[rough == exact], rough, exact)
            )
            least = min(least, (2 * both[a + b > 0] / (a + b)[a + b > 0]).min())
            differing = max(differing, (rough != exact).sum() / (exact > 0).sum())
        print(
            f"{model}: the least Dice is {least:.4f}; at most {differing:.3%} of the labels differ"
        )
        yield least >= _LEAST_DICE


def portrait():
    (warping, generator), feeds = suite_networks.liveportrait_frame(prepared=True)

    def frame(precision):
        features = Session(warping, precision=precision).run(feeds)
        return Session(generator, precision=precision).run(features)["image"].astype(float)

    decibels = -10 * np.log10(np.mean((frame("fp16") - frame("fp32")) ** 2))
    print(f"a LivePortrait frame, on seeded weights: {decibels:.1f} dB")
    yield decibels >= _LEAST_DECIBELS


def _float64_cases(folder):
    def noise(path, side):
        x = np.random.default_rng(0).standard_normal((1, 1, side, side, side), np.float32)
        return path, {Session(path).inputs[0].name: x}

    write_reference_unet(unet := folder / "unet.onnx")
    yield "reference U-Net", *noise(unet, 96)
    yield "deepbet", *noise(suite_networks.published("deepbet", "model.pt"), 256)
    head = suite_networks.published("hippodeep-head", "params_head_00075_00000.pt")
    yield "hippodeep's head", *noise(head, 64)
    yield (
        "LivePortrait's warping",
        seeded_graph("warping"),
        suite_networks.liveportrait_frame(prepared=False)[1],
    )
    features = {"features": seeded_field(1, (1, 256, 64, 64))}
    yield "LivePortrait's generator", seeded_graph("generator"), features


def against_float64():
    with tempfile.TemporaryDirectory() as folder:
        for name, path, feeds in _float64_cases(Path(folder)):
            exact = float64.evaluate(path, feeds)
            ours, stock = (float64.error(load(each, path)(feeds), exact) for each in (OURS, ORT))
            print(f"{name}: {ours:.0e} of the largest value; ONNX Runtime {stock:.0e}", flush=True)
            yield ours <= _FLOAT32_LIMIT


def main():
    parts = {"labels": labels, "portrait": portrait, "float64": against_float64}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--integer-speed", type=float)
    given = parser.parse_args()
    if given.integer_speed:
        kernels().INTEGER_SPEED = given.integer_speed
    met = [ok for name in given.parts or parts for ok in parts[name]()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
