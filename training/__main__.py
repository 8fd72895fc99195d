"""Trains the built-in brain model from label maps alone. Run it again to resume."""

import argparse
import functools
import logging
from pathlib import Path

import torch
from torch import nn

from voxwarp.models.brain import labeller_name

from . import weights
from .contrast import FAMILIES
from .data import training_heads
from .fit import Schedule, fit
from .losses import labeller_loss, locator_loss
from .network import Labeller, Locator

NETWORKS = ("locator", *FAMILIES)


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    add = parser.add_argument
    add("run", type=Path, help="folder for the checkpoints and the resulting brain.npz")
    add("--start", type=Path, help="a brain.npz to go on from (default: random weights)")
    add(
        "--only",
        nargs="+",
        choices=NETWORKS,
        default=NETWORKS,
        help="the others stay as at --start",
    )
    add("--steps", type=int, default=12000, help="for each network")
    add("--rate", type=float, default=2e-3, help="it falls to zero over the last 70%% of the steps")
    add("--maps", type=Path, help="folder of SynthSeg's label maps (default: download to RUN/maps)")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--seed", type=int, default=0, help="choose a new one with --start, to see new scans")
    args = parser.parse_args()
    if set(args.only) != set(NETWORKS) and not args.start:
        parser.error("--only needs --start")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")

    args.run.mkdir(parents=True, exist_ok=True)
    heads = training_heads(args.maps or args.run / "maps")
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    schedule = Schedule(args.steps, max(args.steps * 7 // 10, 1), args.rate)
    networks: dict[str, nn.Module] = {}
    for name in NETWORKS:
        if name == "locator":
            net, stored, loss = Locator(), name, functools.partial(locator_loss, heads)
        else:
            net, stored = Labeller(), labeller_name(name)
            loss = functools.partial(labeller_loss, name, heads)
        if args.start:
            weights.load(net, stored, args.start)
        networks[stored] = net.to(args.device)
        if name in args.only:
            checkpoint = args.run / f"{name}.pt"
            fit(net, loss, schedule, checkpoint, seed=args.seed, bfloat16=_quick(args.device))
    weights.save(networks, args.run / "brain.npz")


def _quick(device: str) -> bool:
    """Whether the device has bfloat16 instructions; emulated, it is slower than float32."""
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


if __name__ == "__main__":
    main()
