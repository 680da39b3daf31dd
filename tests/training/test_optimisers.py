import numpy as np
import pytest
import torch

from supermesh_core.training.optimisers import (
    MOMENTUM,
    WEIGHT_DECAY,
    Adam,
    Muon,
    orthogonalise_matrices,
)

SHAPES = {"wide": (6, 20), "tall": (20, 6), "wide.2": (6, 20), "bias": (6,), "primary": (6, 2)}


def build_weights():
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator).requires_grad_()
        for name, shape in SHAPES.items()
    }


def compute_loss(weights, step_index):
    return sum(torch.sin(weight * (1 + step_index)).sum() for weight in weights.values())


def test_adam_matches_torch():
    weights, expected = build_weights(), build_weights()
    optimiser, reference = Adam(weights, 0.01), torch.optim.Adam(expected.values(), 0.01)
    for step_index in range(5):
        optimiser.minimise_loss(compute_loss(weights, step_index))
        reference.zero_grad()
        compute_loss(expected, step_index).backward()
        reference.step()
    torch.testing.assert_close(weights, expected)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch is older than 2.9")
def test_muon_matches_torch_within_bfloat16_rounding():
    initial, weights, expected = build_weights(), build_weights(), build_weights()
    optimiser = Muon(weights, 0.01)
    references = [
        torch.optim.Muon(
            [expected[name] for name in ("wide", "tall", "wide.2")],
            weight_decay=WEIGHT_DECAY,
            momentum=MOMENTUM,
            adjust_lr_fn="match_rms_adamw",
        ),
        torch.optim.Adam([expected["bias"], expected["primary"]], betas=(0.9, 0.99)),
    ]
    schedule = {0: 0.001, 0.01: 0.006, 0.1: 0.009, 0.5: 0.005, 0.9: 0.001}
    for step_index, (stage_fraction, learning_rate) in enumerate(schedule.items()):
        optimiser.set_progress(stage_fraction)
        optimiser.minimise_loss(compute_loss(weights, step_index))
        compute_loss(expected, step_index).backward()
        torch.nn.utils.clip_grad_norm_(expected.values(), 1)
        for reference in references:
            reference.param_groups[0]["lr"] = learning_rate
            reference.step()
            reference.zero_grad()
    for name in SHAPES:
        assert (weights[name] - expected[name]).norm() < 0.03 * (
            expected[name] - initial[name]
        ).norm()


@pytest.mark.parametrize("shape", [(3, 8, 30), (2, 30, 8)])
def test_orthogonalisation_keeps_singular_vectors_and_levels_singular_values(shape):
    matrices = np.random.default_rng(0).normal(size=shape)
    u, _, vt = np.linalg.svd(matrices, full_matrices=False)
    core = u.swapaxes(1, 2) @ orthogonalise_matrices(torch.tensor(matrices)).numpy()
    core = core @ vt.swapaxes(1, 2)
    np.testing.assert_allclose(core * (1 - np.eye(8)), 0, atol=1e-9)
    np.testing.assert_allclose(np.diagonal(core, axis1=1, axis2=2), 1, atol=0.35)
