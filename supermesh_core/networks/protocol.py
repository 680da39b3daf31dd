"""The interface that a network offers to prediction and training."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from supermesh_core.errors import SuperMeshError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor
from supermesh_core.mesh.pair import MeshPair, NodeChunk
from supermesh_core.mesh.upsampler import NEIGHBOUR_COUNT
from supermesh_core.networks.backend import Backend

Weights: TypeAlias = Mapping[str, Tensor]
WeightShapes: TypeAlias = dict[str, tuple[int, ...]]
Head: TypeAlias = Literal["primary", "auxiliary"]
# Stored with the weights, but measured and not trained: each component's typical correction.
CORRECTION_SIZE = "correction_size"
FINE_LAYER_COUNT = 2


@dataclass(frozen=True)
class NetworkConfig:
    """A registered network's name, its size, and the switches of the paper's networks.

    With `edges_per_cell`, MGN counts an interior edge twice, as the paper's edge lists do.
    `width` and `depth` are those of the message passing; None selects the network's default.
    With `limits_gradients`, the default network's gradients are taken over a shorter length where
    the neighbours are nearly collinear. Only weights from before model format 6 lack it.
    """

    name: str = "default"
    node_centring: bool = True
    message_centring: bool = True
    edges_per_cell: bool = True
    width: int | None = None
    depth: int | None = None
    limits_gradients: bool = True

    def __post_init__(self) -> None:
        for name, size, limit in (("width", self.width, 1024), ("depth", self.depth, 64)):
            if size is not None and not (isinstance(size, Integral) and 1 <= size <= limit):
                raise SuperMeshError(
                    f"{name} must be a whole number from 1 to {limit}, not {size!r}."
                )


@dataclass(frozen=True)
class Signature:
    """The properties of the data that determine the shapes of the weights."""

    axis_count: int
    component_count: int
    is_point_data: bool


class Network(ABC):
    """An encoder on the coarse mesh, the kNN upsampler, and a decoder on the fine mesh.

    A network holds no weights. Its inputs depend only on the meshes, and are named tuples of
    arrays and sparse matrices that `Backend.move_to_device` accepts.

    Attributes
    ----------
    jumps_at_ties
        The output is discontinuous where the last coarse neighbour ties with the next.
    hop_count
        The radius of the receptive field, in edges of the coarse graph.
    global_weight_names
        The weights through which information bypasses that radius.
    """

    jumps_at_ties = True
    hop_count = 0
    global_weight_names: tuple[str, ...] = ()

    def __init__(self, signature: Signature, backend: Backend) -> None:
        self.signature, self.backend = signature, backend

    @abstractmethod
    def initialize_weights(self, seed: int) -> dict[str, Array]:
        """Return the trainable weights before training."""

    @abstractmethod
    def count_band_inputs(self) -> int:
        """Return the total width of the tensors from `build_band_inputs`."""

    def count_neighbours(self, pair: MeshPair) -> int:
        """Return the `neighbour_count` of the chunks that `build_fine_inputs` expects."""
        return NEIGHBOUR_COUNT

    @abstractmethod
    def build_coarse_inputs(self, pair: MeshPair) -> Any:
        """Return the inputs of `encode_coarse`."""

    @abstractmethod
    def build_fine_inputs(self, pair: MeshPair, chunk: NodeChunk) -> Any:
        """Return the inputs of `embed_fine` for `chunk`, on the device of `pair`."""

    @abstractmethod
    def encode_coarse(
        self, weights: Weights, coarse: Any, values: Tensor, cases: Tensor | None = None
    ) -> Any:
        """Run the coarse stage on scaled `values` of shape (nodes, components).

        For a batch of concatenated meshes, `cases` has shape (nodes, meshes), and is 1 where
        a node belongs to a mesh.
        """

    @abstractmethod
    def embed_fine(self, weights: Weights, fine: Any, encoded: Any) -> tuple[Tensor, list[Tensor]]:
        """Return the interpolated values and the features of one chunk of fine nodes."""

    @abstractmethod
    def decode_correction(
        self, weights: Weights, features: list[Tensor], head: Head = "primary"
    ) -> Tensor:
        """Return the correction to the interpolated values, in units of `CORRECTION_SIZE`."""

    def apply_correction(
        self, weights: Weights, interpolated: Tensor, features: list[Tensor], head: Head = "primary"
    ) -> Tensor:
        """Return the scaled prediction, shape (nodes, components)."""
        correction = self.decode_correction(weights, features, head)
        return interpolated + correction * weights[CORRECTION_SIZE]

    def build_band_inputs(
        self, features: list[Tensor], correction: Tensor, values: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Return the inputs of the band's perceptron, and the unit of its output."""
        return [*features, self.backend.concatenate_columns([abs(correction), abs(values)])], 1

    def apply_gated_layers(
        self,
        weights: Weights,
        latent: Tensor,
        hidden: Tensor,
        activation: Callable[[Tensor], Tensor],
    ) -> list[Tensor]:
        """Repeat hidden = activation([latent, hidden] W) and latent *= 1 + hidden G."""
        multiply = self.backend.multiply_matrices
        for layer in (f"fine.{index}" for index in range(FINE_LAYER_COUNT)):
            hidden = activation(multiply([latent, hidden], weights[f"{layer}.hidden"]))
            gate = multiply([hidden], weights[f"{layer}.gate"])
            gate += 1
            latent = latent * gate
        return [latent, hidden]


def sample_weights(layers: Mapping[str, tuple[int, int, float]], seed: int) -> dict[str, Array]:
    """Draw each matrix of (input count, output count, gain) from N(0, gain^2 / input count)."""
    random = np.random.default_rng(seed)
    return {
        name: random.normal(0, gain / input_count**0.5, (input_count, output_count))
        for name, (input_count, output_count, gain) in layers.items()
    }
