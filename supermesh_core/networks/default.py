"""The default network: message passing on the coarse mesh, then a gated perceptron per fine node.

No perceptron runs on edges, and the fine mesh needs no graph.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor
from supermesh_core.mesh.pair import MeshPair, NodeChunk
from supermesh_core.networks import default_features
from supermesh_core.networks.backend import Backend
from supermesh_core.networks.default_features import CoarseInputs, FineInputs
from supermesh_core.networks.protocol import (
    FINE_LAYER_COUNT,
    Head,
    Network,
    NetworkConfig,
    Signature,
    Weights,
    sample_weights,
)

DEFAULT_WIDTH, DEFAULT_DEPTH = 48, 4


class Encoded(NamedTuple):
    values_and_gradients: Tensor  # (coarse nodes, (1 + axes) * components)
    latent: Tensor  # (coarse nodes, fine width)


class DefaultNetwork(Network):
    """Predicts any fields, on meshes that resemble those of the study."""

    def __init__(self, config: NetworkConfig, signature: Signature, backend: Backend) -> None:
        super().__init__(signature, backend)
        self._width = config.width or DEFAULT_WIDTH
        self._limits_gradients = config.limits_gradients
        self._fine_width = round(self._width * 2 / 3)
        self._layers = [f"coarse.{index}" for index in range(config.depth or DEFAULT_DEPTH)]
        self.hop_count = len(self._layers) + 1
        self.global_weight_names = tuple(f"{layer}.global" for layer in self._layers)

    def initialize_weights(self, seed: int) -> dict[str, Array]:
        axis_count, component_count = self.signature.axis_count, self.signature.component_count
        coarse_count, fine_count = default_features.count_features(self.signature)
        width, fine_width = self._width, self._fine_width
        term_count = 2 + axis_count  # the value, its neighbour mean and its gradient
        layers = {
            "encode.0": (term_count * component_count + coarse_count, width, 1.0),
            "encode.1": (width, width, 1.0),
            "latent": (width, fine_width, 1.0),
            "primary": (2 * fine_width, component_count, 0.0),
            "auxiliary": (2 * fine_width, component_count, 0.0),
        }
        for layer in self._layers:
            layers[f"{layer}.local"] = (term_count * width, width, 1.0)
            layers[f"{layer}.global"] = (width, width, 0.5)
            layers[f"{layer}.update"] = (width, width, 0.3)
        for index in range(FINE_LAYER_COUNT):
            input_count = fine_width + (fine_width if index else fine_count)
            layers[f"fine.{index}.hidden"] = (input_count, fine_width, 1.0)
            layers[f"fine.{index}.gate"] = (fine_width, fine_width, 0.3)
        biased = ["encode.0", *(f"{layer}.local" for layer in self._layers)]
        biases = {f"{name}.bias": np.zeros(width) for name in biased}
        return sample_weights(layers, seed) | biases

    def count_band_inputs(self) -> int:
        return 2 * (self._fine_width + self.signature.component_count)

    def build_coarse_inputs(self, pair: MeshPair) -> CoarseInputs:
        return default_features.build_coarse_inputs(pair, self._limits_gradients)

    def build_fine_inputs(self, pair: MeshPair, chunk: NodeChunk) -> FineInputs:
        return default_features.build_fine_inputs(pair, chunk)

    def encode_coarse(
        self, weights: Weights, coarse: CoarseInputs, values: Tensor, cases: Tensor | None = None
    ) -> Encoded:
        backend, node_count = self.backend, len(values)
        multiply, concatenate = backend.multiply_matrices, backend.concatenate_columns
        terms = (coarse.stencil @ values).reshape(node_count, 1 + self.signature.axis_count, -1)
        gradients = (terms[:, 1:] / coarse.spacing).reshape(node_count, -1)
        terms = terms.reshape(node_count, -1)

        def encode_rows(rows: slice) -> Tensor:
            x = concatenate([values[rows], terms[rows], coarse.features[rows]])
            x = backend.silu(multiply([x], weights["encode.0"]) + weights["encode.0.bias"])
            return multiply([x], weights["encode.1"])

        def apply_layer(x: Tensor, layer: str) -> Tensor:
            mean_squares = (
                backend.compute_mean_squares(x)
                if cases is None
                else (cases / cases.sum(0)).T @ (x * x)
            )
            bias = (mean_squares + 1e-6) ** 0.5 @ weights[f"{layer}.global"]
            bias = (bias if cases is None else cases @ bias) + weights[f"{layer}.local.bias"]

            def update_rows(rows: slice) -> Tensor:
                messages = backend.apply_stencil(coarse.stencil, x, rows)
                hidden = multiply([x[rows], messages], weights[f"{layer}.local"])
                hidden += bias
                return x[rows] + multiply([backend.silu(hidden)], weights[f"{layer}.update"])

            return backend.map_row_chunks(update_rows, node_count, self._width)

        x = backend.map_row_chunks(encode_rows, node_count, self._width)
        for layer in self._layers:
            x = apply_layer(x, layer)
        return Encoded(concatenate([values, gradients]), multiply([x], weights["latent"]))

    def embed_fine(
        self, weights: Weights, fine: FineInputs, encoded: Encoded
    ) -> tuple[Tensor, list[Tensor]]:
        # A first-order Taylor step from the upsampled value, which is exact for linear fields.
        interpolated, *gradients = self.backend.split_columns(
            fine.upsampler @ encoded.values_and_gradients,
            [self.signature.component_count] * (1 + self.signature.axis_count),
        )
        for axis, gradient in enumerate(gradients):
            interpolated = interpolated + fine.offsets[:, axis, None] * gradient
        latent = fine.upsampler @ encoded.latent
        features = self.apply_gated_layers(weights, latent, fine.features, self.backend.relu)
        return interpolated, features

    def decode_correction(
        self, weights: Weights, features: list[Tensor], head: Head = "primary"
    ) -> Tensor:
        return self.backend.multiply_matrices(features, weights[head])
