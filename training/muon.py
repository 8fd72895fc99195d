"""Muon (Jordan et al., 2024): momentum, with every direction of a weight matrix moved alike."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """torch's own iterates in bfloat16, which takes longer than the network on most CPUs."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, momentum: float = 0.95):
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
            average.lerp_(matrix.grad, 1 - group["momentum"])
            update = orthogonalised(matrix.grad.lerp(average, group["momentum"]))
            like_adam = 0.2 * max(matrix.shape) ** 0.5  # so that both can share one rate
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"] * like_adam)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values set to 1, but for those that are nearly 0."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-20)
    squares, vectors = torch.linalg.eigh((matrix @ matrix.T).double())
    squares = squares.clamp(min=0)  # rounding can leave one below it
    return ((vectors * (squares + 4e-6).rsqrt()) @ vectors.T).float() @ matrix
