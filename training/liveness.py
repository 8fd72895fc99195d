"""Keeps every channel of a network in use, and its activations small.

Muon's steps have one length however small the gradient. So the gain of stacked layers grows, until
the loss is best served by pushing the last of them below zero, where ReLU gives it no gradient to
come back with. The penalty here is taken before ReLU, so it reaches such a channel too.
"""

import contextlib
from collections.abc import Iterator

from torch import Tensor, nn

from .network import Conv

_ROWS = 4000  # of a layer's result that are looked at, at most
_LOUDEST_RMS = 4.0
_LEAST_PEAK = 0.25  # of the layer's root mean square


@contextlib.contextmanager
def penalties(net: nn.Module) -> Iterator[list[Tensor]]:
    """Collect a penalty for each layer before a ReLU that runs within this block."""
    found: list[Tensor] = []

    def look(_layer: nn.Module, _inputs: object, result: Tensor) -> None:
        found.append(_of(result))

    with contextlib.ExitStack() as hooks:
        for layer in net.modules():
            if isinstance(layer, Conv) and layer.activated:
                hooks.enter_context(layer.register_forward_hook(look))
        yield found


def _of(result: Tensor) -> Tensor:
    """Return 0 for a layer of modest gain whose channels all rise above zero, and else more."""
    rows = result.flatten(0, -2)
    rows = rows[:: len(rows) // _ROWS | 1].float()
    rms = rows.square().mean().sqrt()
    idle = (_LEAST_PEAK - rows.amax(0) / rms.detach()).relu().mean()
    return idle + (rms / _LOUDEST_RMS).log().relu().square()
