"""Optimisers whose whole state is a fixed list of tensors, which a CUDA graph can capture."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import get_args

import torch
from torch.optim.adam import adam

from supermesh_core.networks.protocol import Head

MOMENTUM, WEIGHT_DECAY = 0.95, 0.1
_WARM_UP_FRACTION, _MAX_GRADIENT_NORM = 0.02, 1.0
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.775, 2.0315), 5


class Adam:
    """Adam at a constant learning rate. `state` lists the tensors that a step updates in place."""

    betas = (0.9, 0.999)

    def __init__(self, weights: Mapping[str, torch.Tensor], learning_rate: float) -> None:
        self.weights = self._adam_weights = list(weights.values())
        device = self.weights[0].device
        self.learning_rate = torch.tensor(learning_rate, device=device)
        self._adam_states = [
            (torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros((), device=device))
            for weight in self.weights
        ]
        self.state = [tensor for state in self._adam_states for tensor in state]

    def set_progress(self, stage_fraction: float) -> None:
        """Set the learning rate for the completed fraction of the stage."""

    def minimise_loss(self, loss: torch.Tensor) -> None:
        """Take one step along the gradient of `loss`, without synchronising with the host."""
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        with torch.no_grad():
            self._update_weights()

    def _update_weights(self) -> None:
        rows = [
            (weight, weight.grad, *state)
            for weight, state in zip(self._adam_weights, self._adam_states, strict=True)
            if weight.grad is not None
        ]
        weights, gradients, means, mean_squares, step_counts = map(list, zip(*rows, strict=True))
        adam(
            *(weights, gradients, means, mean_squares, [], step_counts),
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=self.learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


class Muon(Adam):
    """Muon for the hidden matrices and Adam for the other weights, with gradient clipping.

    For a matrix W of shape (m, n) with gradient G, momentum M and learning rate r::

        M = 0.95 M + 0.05 G
        W = (1 - 0.1 r) W - 0.2 r sqrt(max(m, n)) orthogonalise(0.95 M + 0.05 G)

    After a short warm-up, r falls linearly to zero. `torch.optim.Muon` updates one matrix at a
    time in bfloat16, which is slow on most CPUs; this class stacks the matrices of each shape.
    """

    betas = (0.9, 0.99)

    def __init__(self, weights: Mapping[str, torch.Tensor], learning_rate: float) -> None:
        matrices_by_shape, adam_weights = defaultdict(list), {}
        for name, weight in weights.items():
            if weight.ndim == 2 and name not in get_args(Head):
                matrices_by_shape[weight.shape].append(weight)
            else:
                adam_weights[name] = weight
        super().__init__(adam_weights, learning_rate)
        self.weights, self._peak_rate = list(weights.values()), learning_rate
        self._groups = list(matrices_by_shape.values())
        self._momenta = [torch.zeros_like(torch.stack(group)) for group in self._groups]
        self.state += self._momenta

    def set_progress(self, stage_fraction: float) -> None:
        factor = min(0.1 + stage_fraction / _WARM_UP_FRACTION, 1 - stage_fraction)
        self.learning_rate.fill_(self._peak_rate * factor)

    def _update_weights(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.weights, _MAX_GRADIENT_NORM, foreach=True)
        super()._update_weights()
        decay = 1 - self.learning_rate * WEIGHT_DECAY
        for group, momentum in zip(self._groups, self._momenta, strict=True):
            gradients = torch.stack([matrix.grad for matrix in group])  # type: ignore[misc]
            momentum.lerp_(gradients, 1 - MOMENTUM)
            # This factor matches the size of Adam's updates, so one learning rate serves both.
            step_size = self.learning_rate * (0.2 * max(momentum.shape[1:]) ** 0.5)
            updates = orthogonalise_matrices(gradients.lerp(momentum, MOMENTUM)) * step_size
            copy_tensors(group, (torch.stack(group) * decay - updates).unbind())


def orthogonalise_matrices(matrices: torch.Tensor) -> torch.Tensor:
    """Move the singular values of each matrix close to 1, by Newton-Schulz iteration.

    Each iteration is X = a X + (b A + c A A) X, with A = X X^T. The shape is (count, m, n).
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@torch.no_grad()
def copy_tensors(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """Overwrite each target in place, so that a captured graph keeps its addresses."""
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
