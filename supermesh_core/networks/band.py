"""The error band: a small perceptron that estimates a fine node's error from its features."""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor
from supermesh_core.networks.backend import Backend
from supermesh_core.networks.protocol import Weights, WeightShapes

PREFIX, SCALE = "band.", "band.scale"
_HIDDEN_WIDTH, _MAX_LOG_WIDTH = 16, 6.0


def list_weight_shapes(input_count: int, component_count: int) -> WeightShapes:
    """Return the shape of each of the band's weights, including the calibrated `SCALE`."""
    weights = initialize_weights(input_count, component_count, seed=0)
    return {name: array.shape for name, array in weights.items()} | {SCALE: (component_count,)}


def initialize_weights(input_count: int, component_count: int, seed: int) -> dict[str, Array]:
    """Return trainable weights for which `compute_log_width` is zero."""
    random = np.random.default_rng(seed)
    return {
        "band.hidden": random.normal(0, input_count**-0.5, (input_count, _HIDDEN_WIDTH)),
        "band.bias": np.zeros(_HIDDEN_WIDTH),
        "band.out": np.zeros((_HIDDEN_WIDTH, component_count)),
        "band.out.bias": np.zeros(component_count),
    }


def compute_log_width(backend: Backend, weights: Weights, inputs: list[Tensor]) -> Tensor:
    """Return clip(relu(inputs W1 + b1) W2 + b2), shape (nodes, components).

    The band's half-width is its exponential, times `weights[SCALE]` and the network's band unit.
    """
    hidden = backend.multiply_matrices(inputs, weights["band.hidden"])
    hidden += weights["band.bias"]
    output = backend.multiply_matrices([backend.relu(hidden)], weights["band.out"])
    return (output + weights["band.out.bias"]).clip(-_MAX_LOG_WIDTH, _MAX_LOG_WIDTH)
