"""Trains the built-in brain model from label maps alone. Run it again to resume."""

import argparse
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from . import network, synthesis, teacher, weights
from .anatomy import Anatomy
from .contrast import FAMILIES
from .data import TRAINING, prepared_heads
from .fit import Lesson, fit
from .losses import labeller_loss, locator_loss, parceller_loss
from .supply import drawn_in_parallel
from .synthesis import Sample
from .tissues import T
from .variation import half_turned, rescaled, shifted

_PATCH_VOXELS, _OVERVIEW_VOXELS = 96 + synthesis.PATCH_MARGIN, 80
_FAMILY_SHARES = (0.5, 0.2, 0.3)
_SMALL_VENTRICLES_MM3 = 20_000
NETWORKS = {
    "locator": network.Locator,
    "labeller": network.labeller,
    "parceller": network.parceller,
}


def lessons(heads: Sequence[Anatomy], cortices: Sequence[synthesis.Cortex]) -> dict[str, Lesson]:
    # Small ventricles are the minority among the maps and not among users' scans.
    young = [head for head in heads if (head.tissue == T.VENTRICLE).sum() < _SMALL_VENTRICLES_MM3]
    heads = [*heads, *young, *young]

    def scan(draw: synthesis.DrawScan, size: int, rng: Generator) -> Sample:
        family = str(rng.choice(FAMILIES, p=_FAMILY_SHARES))
        return draw(heads[rng.integers(len(heads))], family, size, rng)

    def folds(rng: Generator) -> Sample:
        return synthesis.draw_folds(cortices[rng.integers(len(cortices))], _PATCH_VOXELS, rng)

    overview = functools.partial(scan, synthesis.draw_overview, _OVERVIEW_VOXELS)
    patch = functools.partial(scan, synthesis.draw_patch, _PATCH_VOXELS)
    return {
        "locator": Lesson(overview, half_turned, locator_loss, steps=7000, batch=12, fresh=1),
        "labeller": Lesson(patch, rescaled, labeller_loss, steps=24000, batch=10, fresh=2),
        "parceller": Lesson(folds, shifted, parceller_loss, steps=5000, batch=8, fresh=2),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    add = parser.add_argument
    add("run", type=Path, help="folder for the checkpoints and the resulting brain.npz")
    add("--maps", type=Path, help="folder of SynthSeg's label maps (default: download to RUN/maps)")
    add("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS), help="train only these")
    add("--length", type=float, default=1, help="a factor on the number of steps")
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")

    heads = prepared_heads(args.maps or args.run / "maps")
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    regions = teacher.regions_of(heads, args.run / "teacher", args.device)
    spread = drawn_in_parallel(lambda number: teacher.spread(regions[number]), list(heads))
    cortices = list(map(synthesis.Cortex, heads.values(), map(np.asarray, spread)))
    plan, networks = lessons([heads[number] for number in TRAINING], cortices), {}
    for name in args.only:
        torch.manual_seed(args.seed)
        networks[name] = NETWORKS[name]().to(args.device)
        lesson = plan[name]._replace(steps=round(plan[name].steps * args.length))
        fit(networks[name], lesson, args.run / f"{name}.pt", seed=args.seed)
        weights.save(networks, args.run / "brain.npz")


if __name__ == "__main__":
    main()
