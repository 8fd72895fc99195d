"""Muon (Jordan et al., 2024): momentum, with every direction of a weight matrix moved alike."""

from collections.abc import Iterable

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.775, 2.0315)  # the authors' coefficients of the Newton-Schulz iteration


class Muon(torch.optim.Optimizer):
    """Unlike torch's own, it takes its rate as a tensor, which a CUDA graph can change."""

    def __init__(
        self, matrices: Iterable[Tensor], lr: Tensor, weight_decay: float, momentum: float = 0.95
    ):
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if "average" not in (state := self.state[matrix]):
                state["average"] = torch.zeros_like(matrix)
            state["average"].lerp_(matrix.grad, 1 - group["momentum"])
            update = orthogonalised(matrix.grad.lerp(state["average"], group["momentum"]))
            like_adam = 0.2 * max(matrix.shape) ** 0.5  # so that both can share one rate
            matrix.sub_(group["lr"] * (like_adam * update).add(matrix, alpha=group["weight_decay"]))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values near 1, but for those that are nearly 0."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-20)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
