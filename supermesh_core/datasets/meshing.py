"""Triangle and tetrahedron meshes from gmsh."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import gmsh
import numpy as np
import pyvista as pv
from scipy.sparse.csgraph import connected_components

from supermesh_core.grids.grid_mesh import GridMesh
from supermesh_core.grids.refinement import refine_mesh
from supermesh_core.mesh.cells import Array, Cells, generate_point_hashes, normalize_vectors
from supermesh_core.mesh.simplices import Simplices

# With these options, the background field alone sets the cell size.
SIZE_FIELD_OPTIONS = {"MeshSizeExtendFromBoundary": 0, "MeshSizeFromPoints": 0}
_GMSH_SIMPLEX_TYPES = {1: 1, 2: 2, 3: 4}  # by dimension


@dataclass(frozen=True)
class SimplexMesh:
    """Triangles in the x-y plane, or tetrahedra.

    Attributes
    ----------
    points
        Shape (points, 3).
    cells, facets
        Point indices of the cells and of the boundary facets.
    face_tags
        For each facet, the tag of the CAD face (in 2D, the curve) that it lies on.
    """

    points: Array
    cells: Array
    facets: Array
    face_tags: Array

    @property
    def dimension(self) -> int:
        return int(self.facets.shape[1])

    @cached_property
    def area_vectors(self) -> Array:
        """Each facet's outward normal times its area or length, shape (facets, 3)."""
        origins, *other_corners = self.points[self.facets].swapaxes(0, 1)
        second_edges = (other_corners[1] - origins) / 2 if self.dimension == 3 else (0, 0, 1)
        vectors = np.cross(other_corners[0] - origins, second_edges)
        # A cell's hash minus that of one corner is the hash of the opposite facet.
        hashes = generate_point_hashes(len(self.points))
        facet_hashes = (hashes[self.cells].sum(1, keepdims=True) - hashes[self.cells]).ravel()
        order = np.argsort(facet_hashes)
        matches = order[np.searchsorted(facet_hashes, hashes[self.facets].sum(1), sorter=order)]
        outward = origins - self.points[self.cells.ravel()[matches]]
        return vectors * np.sign((vectors * outward).sum(1, keepdims=True))

    @property
    def has_acceptable_quality(self) -> bool:
        """Whether no cell is nearly degenerate, or 50 times smaller than the largest."""
        edges = self.points[self.cells[:, 1:]] - self.points[self.cells[:, :1]]
        sizes = np.linalg.norm(edges, axis=2).max(1)
        qualities = np.abs(np.linalg.det(edges[..., : self.dimension])) / sizes**self.dimension
        return bool(qualities.min() > 0.2**self.dimension / 4 and sizes.min() > 0.02 * sizes.max())

    def compute_point_mask(self, face_tags: Array) -> Array:
        """Return whether each point lies on one of the CAD faces `face_tags`."""
        corners = self.facets[np.isin(self.face_tags, face_tags)]
        return np.bincount(corners.ravel(), minlength=len(self.points)) > 0

    def label_connected_faces(self, face_tags: Array) -> Array:
        """Label the connected components of the CAD faces `face_tags`, each by its highest tag.

        Returns a label for each point, which is 0 outside those faces.
        """
        is_selected = np.isin(self.face_tags, face_tags)
        incidence = Cells.from_table(self.facets[is_selected]).build_incidence(len(self.points))
        components = connected_components(incidence.T @ incidence)[1]
        max_tags = np.zeros(len(components), int)
        np.maximum.at(
            max_tags, components[self.facets[is_selected, 0]], self.face_tags[is_selected]
        )
        return max_tags[components]

    def subdivide_cells(self, ratio: float) -> SimplexMesh:
        """Return the mesh that SuperMesh predicts on when it is given no fine mesh."""
        grid, axes = self.build_grid(), tuple(range(self.dimension))
        fine = GridMesh(refine_mesh(grid, GridMesh(grid).mesh, ratio, axes).grid).mesh
        facets = fine.facets.connectivity.reshape(-1, self.dimension)
        boundary = Simplices.from_polygons(
            self.points, Cells.from_table(self.facets), normalize_vectors(self.area_vectors, 1)
        )
        closest = boundary.find_closest(fine.points[facets].mean(1), facing=-fine.facet_normals.T)
        cells = fine.cells.connectivity.reshape(-1, self.dimension + 1)
        return SimplexMesh(fine.points, cells, facets, self.face_tags[closest.simplex_indices])

    def build_grid(self, **point_arrays: Array) -> pv.UnstructuredGrid:
        """Return the mesh as a grid, with the `point_arrays` in single precision."""
        cell_type = pv.CellType.TRIANGLE if self.dimension == 2 else pv.CellType.TETRA
        grid = pv.UnstructuredGrid({cell_type: self.cells}, self.points)
        grid.point_data.update({name: np.float32(values) for name, values in point_arrays.items()})
        return grid


@contextmanager
def open_gmsh_session() -> Iterator[None]:
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        yield
    finally:
        gmsh.finalize()


def generate_mesh(dimension: int, options: Mapping[str, float] | None = None) -> SimplexMesh:
    """Mesh gmsh's current CAD model. The keys of `options` are gmsh's, without `Mesh.`."""
    for name, value in (options or {}).items():
        gmsh.option.setNumber(f"Mesh.{name}", value)
    gmsh.model.occ.synchronize()
    mesher = gmsh.model.mesh
    mesher.clear()
    mesher.generate(dimension)
    node_tags, coordinates, _ = mesher.getNodes()
    connectivity = mesher.getElementsByType(_GMSH_SIMPLEX_TYPES[dimension])[1]
    used_tags, cells = np.unique(connectivity, return_inverse=True)
    order = np.argsort(node_tags)
    points = coordinates.reshape(-1, 3)[order[np.searchsorted(node_tags[order], used_tags)]]
    facet_type = _GMSH_SIMPLEX_TYPES[dimension - 1]
    facets_by_face = {
        tag: mesher.getElementsByType(facet_type, tag)[1].reshape(-1, dimension)
        for _, tag in gmsh.model.getBoundary(gmsh.model.getEntities(dimension), oriented=False)
    }
    facets = np.searchsorted(used_tags, np.vstack(list(facets_by_face.values())))
    face_tags = np.repeat(list(facets_by_face), list(map(len, facets_by_face.values())))
    return SimplexMesh(points, cells.reshape(-1, dimension + 1), facets, face_tags)
