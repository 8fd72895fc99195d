"""Trains the built-in brain model from label maps alone. Run it again to resume."""

import argparse
import logging
from pathlib import Path

import torch

from .data import training_heads
from .export import export
from .fit import Schedule, fit, labeller_loss, locator_loss
from .network import Labeller, Locator


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    add = parser.add_argument
    add("run", type=Path, help="folder for the checkpoints and the resulting brain.npz")
    add("--maps", type=Path, help="folder of SynthSeg's label maps (default: download to RUN/maps)")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--seed", type=int, default=0)
    add("--locator-steps", type=int, default=3000)
    add("--steps", type=int, default=8100, help="steps of the labeller")
    add("--decay", type=int, default=2700, help="its last steps, over which the rate falls to zero")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")

    args.run.mkdir(parents=True, exist_ok=True)
    heads = training_heads(args.maps or args.run / "maps")
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    locator, labeller = Locator().to(args.device), Labeller().to(args.device)
    locator_schedule = Schedule(args.locator_steps, max(args.locator_steps * 2 // 3, 1))
    for name, net, loss, schedule in (
        ("locator", locator, locator_loss, locator_schedule),
        ("labeller", labeller, labeller_loss, Schedule(args.steps, args.decay)),
    ):
        checkpoint = args.run / f"{name}.pt"
        fit(net, loss, heads, schedule, checkpoint, seed=args.seed, bfloat16=_quick(args.device))
    export(locator, labeller, args.run / "brain.npz")


def _quick(device: str) -> bool:
    """Whether the device has bfloat16 instructions; emulated, it is slower than float32."""
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


if __name__ == "__main__":
    main()
