"""Trains the built-in brain model from label maps alone. Run it again to resume."""

import argparse
import functools
import logging
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from voxwarp.runners.segment.pipelines.brain.contrast import labeller_name

from . import data, network, teacher, weights
from .anatomy import Anatomy, prepare
from .contrast import FAMILIES
from .fit import Loss, Schedule, fit
from .losses import labeller_loss, locator_loss, parceller_loss

STEPS = {"locator": 20_000, "t1": 40_000, "t2": 15_000, "flair": 25_000, "parceller": 8_000}


def main() -> None:
    args = _read_arguments()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    (args.run / "regions").mkdir(parents=True, exist_ok=True)
    heads = {n: prepare(data.read_map(args.maps or args.run / "maps", n)) for n in data.ALL}
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    networks: dict[str, nn.Module] = {
        "locator": network.Locator(),
        **{family: network.labeller() for family in FAMILIES},
        "parceller": network.parceller(),
    }
    stored = {labeller_name(name) if name in FAMILIES else name: n for name, n in networks.items()}
    if args.start:
        for name, net in stored.items():
            weights.load(net, name, args.start)
    for name in args.only:
        steps = args.steps or STEPS[name]
        schedule = Schedule(steps, max(steps * 7 // 10, 1), args.rate)
        net, loss = networks[name].to(args.device), _loss_of(name, heads, args.run)
        checkpoint = args.run / f"{name}.pt"
        fit(net, loss, schedule, checkpoint, seed=args.seed, bfloat16=_quick(args.device))
    weights.save(stored, args.run / "brain.npz")


def _read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    add = parser.add_argument
    add("run", type=Path, help="folder for the checkpoints and the resulting brain.npz")
    add("--start", type=Path, help="a brain.npz to go on from (default: random weights)")
    add("--only", nargs="+", choices=STEPS, default=STEPS, help="the others stay as at --start")
    add("--steps", type=int, help="for each network (default: 8,000 to 40,000)")
    add("--rate", type=float, default=Schedule.rate, help="it falls to zero in the last 70%%")
    add("--maps", type=Path, help="folder of SynthSeg's label maps (default: download to RUN/maps)")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--seed", type=int, default=0, help="choose a new one with --start, to see new scans")
    args = parser.parse_args()
    if set(args.only) != set(STEPS) and not args.start:
        parser.error("--only needs --start")
    return args


def _loss_of(name: str, heads: Mapping[int, Anatomy], run: Path) -> Loss:
    """Return what a network learns from. The parceller, scored on real people alone, gets all."""
    if name == "parceller":
        regions = (teacher.regions_of(heads[n], run / f"regions/{n:02}.npz") for n in heads)
        return functools.partial(parceller_loss, list(zip(heads.values(), regions, strict=True)))
    if name == "locator":
        return functools.partial(locator_loss, data.training_heads(heads))
    return functools.partial(labeller_loss, name, data.training_heads(heads))


def _quick(device: str) -> bool:
    """Whether the device has bfloat16 instructions; emulated, it is slower than float32."""
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


if __name__ == "__main__":
    main()
