"""Data augmentation: the mirror image of a solution solves the mirrored problem.

The reflected axes are an input of the network. So an array that transforms otherwise than assumed
here, or a one-sided boundary condition, costs capacity but gives no contradictory examples.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.networks.default_features import CoarseInputs, FineInputs, mirror_features
from supermesh_core.networks.protocol import Network
from supermesh_core.networks.torch_backend import SparseMatrix
from supermesh_core.predictors.fields import Field
from supermesh_core.training.examples import Example

_MAX_ASYMMETRY = 0.03
# The axes of each component, in VTK's order, by component count.
_COMPONENT_AXES = {
    2: ["x", "y"],
    3: ["x", "y", "z"],
    4: ["xx", "yy", "zz", "xy"],
    6: ["xx", "yy", "zz", "xy", "yz", "xz"],
    9: [a + b for a in "xyz" for b in "xyz"],
}


def find_symmetric_axes(nodes: Nodes) -> list[bool]:
    """Return whether reflecting each axis of the frame maps the boundary onto itself."""
    boundary, axis_count = nodes.boundary, len(nodes.frame.axes)
    if not boundary.tree.n:
        return [False] * axis_count
    distances = (
        boundary.find_nearest(boundary.centres * signs)[2] / (2 * boundary.radii)
        for signs in 1 - 2 * np.eye(axis_count)[..., None]
    )
    return [bool(distance.mean() < _MAX_ASYMMETRY) for distance in distances]


def compute_component_signs(component_count: int, reflected_axes: Sequence[int]) -> Array:
    """Return -1 for each component that has an odd number of `reflected_axes`, and 1 otherwise."""
    component_axes = _COMPONENT_AXES.get(component_count, [""] * component_count)
    return np.array(
        [(-1) ** sum("xyz".index(a) in reflected_axes for a in axes) for axes in component_axes]
    )


class _RowScaledMatrix(NamedTuple):
    matrix: SparseMatrix
    factors: torch.Tensor

    def __matmul__(self, x: torch.Tensor) -> torch.Tensor:
        return (self.matrix @ x) * self.factors


class Mirrors:
    """Reflects the default network's examples by changing signs. Index 0 reflects nothing.

    `is_reflected` says for each of `axes` whether any mirror reflects it.
    """

    def __init__(
        self, network: Network, fields: Sequence[Field], axes: Sequence[int], is_reflected: Array
    ) -> None:
        rows = []
        for signs in map(np.array, product(*([1, -1][: 1 + flag] for flag in is_reflected))):
            reflected_axes = np.array(axes)[signs < 0].tolist()
            values = np.hstack(
                [compute_component_signs(f.components, reflected_axes) for f in fields]
            )
            features = mirror_features(network.signature, signs)
            rows.append((values, np.append(1, signs), *features))
        self._tables = [
            network.backend.to_tensor(np.array(table)) for table in zip(*rows, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._tables[0])

    def get_value_signs(self, index: int) -> torch.Tensor:
        """Return the sign of each component."""
        return self._tables[0][index]

    def reflect_example(self, example: Example, indices: torch.Tensor) -> Example:
        """Reflect each of the equally large meshes in `example` by the mirror in `indices`."""
        if len(self) == 1:
            return example
        values, stencil, coarse_signs, coarse_shifts, fine_signs = (
            table[indices][:, None] for table in self._tables
        )

        def transform_rows(
            x: torch.Tensor, signs: torch.Tensor, shifts: torch.Tensor | int = 0
        ) -> torch.Tensor:
            return (x.unflatten(0, (len(indices), -1)) * signs + shifts).flatten(0, 1)

        coarse, fine = example.coarse_inputs, example.fine_inputs
        factors = stencil.expand(-1, len(example.values) // len(indices), -1).reshape(-1, 1)
        return replace(
            example,
            coarse_inputs=CoarseInputs(
                transform_rows(coarse.features, coarse_signs, coarse_shifts),
                _RowScaledMatrix(coarse.stencil, factors),
                coarse.spacing,
            ),
            fine_inputs=FineInputs(
                transform_rows(fine.features, fine_signs),
                fine.upsampler,
                transform_rows(fine.offsets, stencil[..., 1:]),
            ),
            values=transform_rows(example.values, values),
            truth=transform_rows(example.truth, values),
        )
