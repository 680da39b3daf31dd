"""The boundary points of a mesh, with properties that are invariant under rotation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from supermesh_core.mesh.boundary import BoundarySamples
from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.mesh.mesh import Mesh


@dataclass(frozen=True)
class BoundaryPoints:
    """Arrays with a row for each of `point_indices`.

    `sharpness` is 1 minus the length of the mean facet normal: 0 on a plane, and 0.3 on a
    right-angled edge. `curvatures` is sum(dx . dn) / sum(dx . dx) over the facet edges that
    start at the point, and is positive where the boundary is convex.
    """

    point_indices: Array
    positions: Array
    normals: Array
    sharpness: Array
    curvatures: Array
    samples: BoundarySamples

    @classmethod
    def from_mesh(cls, mesh: Mesh, samples: BoundarySamples) -> BoundaryPoints:
        """Describe the boundary of `mesh`, from its `samples` for point data."""
        point_indices, tails = np.unique(mesh.facets.connectivity, return_inverse=True)
        heads, point_count = mesh.facets.shift_forward(tails), len(point_indices)
        positions, normals = samples.centres, normalize_vectors(samples.normals)
        offsets = positions[:, heads] - positions[:, tails]
        normal_changes = normals[:, heads] - normals[:, tails]
        curvatures = np.bincount(tails, (offsets * normal_changes).sum(0), point_count) / (
            np.bincount(tails, (offsets * offsets).sum(0), point_count) + 1e-300
        )
        sharpness = 1 - np.linalg.norm(samples.normals, axis=0)
        return cls(point_indices, positions.T, normals.T, sharpness, curvatures, samples)
