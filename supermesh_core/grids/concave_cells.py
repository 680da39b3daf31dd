"""The exact inside test for concave polytopes, whose simplices also cover parts of other cells."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix

from supermesh_core.grids.element_mesh import ElementMesh
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.concave import mask_inward_faces
from supermesh_core.mesh.upsampler import IRRATIONAL_DIRECTION

_MIN_VOLUME_FRACTION = 1e-9  # of the cell's; a smaller simplex is flat
_TIE_BREAK = 1e-11  # of the mesh length; moves a position off the faces between simplices


class ConcaveCells:
    """The polytopes of `elements`, which fill their space, that have an inverted simplex.

    Attributes
    ----------
    cell_mask
        Whether each cell is one of them.
    """

    def __init__(self, elements: ElementMesh) -> None:
        assert elements.polytope_faces
        (faces, face_owners), block = elements.polytope_faces, elements.blocks[-1]
        self._points, self._connectivity = elements.points, block.connectivity
        owners = elements.cell_indices[block.start :]
        volumes = np.linalg.det(self._compute_edges(np.arange(len(owners))))
        face_volumes = faces.sum_entries(volumes)
        is_reversed = face_volumes < 0
        if elements.dimension == 3:
            is_reversed = mask_inward_faces(faces, face_owners, face_volumes)
        volumes[is_reversed.repeat(faces.sizes)] *= -1
        volumes *= np.abs(volumes) > _MIN_VOLUME_FRACTION * np.bincount(owners, volumes)[owners]
        self.cell_mask = np.bincount(owners, volumes < 0, elements.cell_count) > 0
        rows = np.flatnonzero(self.cell_mask[owners] & (volumes != 0))
        shape = elements.cell_count, len(owners)
        self._signs = csr_matrix((np.sign(volumes[rows]), (owners[rows], rows)), shape)

    def mask_excluded(self, positions: Array, cell_indices: Array) -> Array:
        """Return whether each of `positions` (axes, n) has a concave cell and lies outside it.

        Outside, as many inverted simplices contain it as upright ones.
        """
        pairs = self._signs[cell_indices].tocoo()
        offsets = positions[:, pairs.row] - self._points[:, self._connectivity[-1, pairs.col]]
        offsets += _TIE_BREAK * IRRATIONAL_DIRECTION[: len(offsets), None]
        coordinates = np.linalg.solve(self._compute_edges(pairs.col), offsets.T[..., None])[..., 0]
        is_inside = (coordinates.min(1) >= 0) & (coordinates.sum(1) <= 1)
        winding_numbers = np.bincount(pairs.row, pairs.data * is_inside, len(cell_indices))
        return self.cell_mask[cell_indices] & (winding_numbers <= 0)

    def _compute_edges(self, simplex_indices: Array) -> Array:
        """Return the edges from each simplex's last point, as the columns of a matrix."""
        corners = self._points[:, self._connectivity[:, simplex_indices]].transpose(2, 0, 1)
        return corners[..., :-1] - corners[..., -1:]
