"""The linear problems. A potential's gradient and flux count as strain and stress."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.constraints import compute_von_mises
from supermesh_core.solver.shapes import Shape

TENSOR_ROWS, TENSOR_COLUMNS = [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]  # XX, YY, ZZ, XY, YZ, XZ
_ENTRY_COUNTS = np.array([1, 1, 1, 2, 2, 2])  # a shear component stands for two entries


class Integration(NamedTuple):
    """A quadrature: parametric `coordinates`, and the other values for each cell."""

    coordinates: Array
    gradients: Array
    weights: Array
    positions: Array


@dataclass(frozen=True, eq=False)
class Physics:
    """Strain is `strain_map` applied to the solution's gradient, and stress is linear in strain.

    Attributes
    ----------
    strain_map
        Shape (components, unknowns, derivatives). In axisymmetry, about the y axis, the last
        derivative is the value divided by the radius.
    bases
        The material matrix is the sum of these, each times a constant: Lamé's lambda and mu, or
        a conductivity. Shape (constants, components, components).
    """

    name: str
    dimension: int
    strain_map: Array
    bases: Array

    @property
    def unknown_count(self) -> int:
        return int(self.strain_map.shape[1])

    @property
    def is_elastic(self) -> bool:
        return self.unknown_count > 1

    @property
    def is_axisymmetric(self) -> bool:
        return bool(self.strain_map.shape[2] > self.dimension)

    def compute_measure(self, positions: Array) -> Array:
        """Return the factor on areas and volumes at `positions` (..., axes)."""
        return np.abs(positions[..., 0]) if self.is_axisymmetric else np.ones(positions.shape[:-1])

    def integrate_cells(
        self, shape: Shape, nodes: Array, is_reduced: bool = False
    ) -> tuple[Integration, Array]:
        """Return the quadrature of cells with the positions `nodes`, and its determinants."""
        coordinates, weights = shape.build_quadrature(is_reduced)
        gradients, determinants = shape.compute_gradients(nodes, coordinates)
        functions = shape.evaluate_functions(coordinates)
        positions = functions @ nodes
        gradients = self.extend_gradients(gradients, functions, positions)
        weights = weights * np.abs(determinants) * self.compute_measure(positions)
        return Integration(coordinates, gradients, weights, positions), determinants

    def extend_gradients(self, gradients: Array, functions: Array, positions: Array) -> Array:
        """Append the hoop derivative to `gradients` (cells, points, nodes, axes), if any."""
        if not self.is_axisymmetric:
            return gradients
        radii = positions[..., :1]
        hoop = functions / np.where(radii == 0, np.inf, radii)
        return np.concatenate([gradients, hoop[..., None]], -1)

    def compute_strains(self, gradients: Array, values: Array) -> Array:
        """Return shape (cells, points, components) for nodal `values` (cells, nodes, unknowns)."""
        derivatives = values.swapaxes(1, 2)[:, None] @ gradients
        return np.tensordot(derivatives, self.strain_map, ((2, 3), (1, 2)))

    def compute_stresses(self, strains: Array, constants: Array) -> Array:
        """`constants` has a row for each cell."""
        return strains @ np.tensordot(constants, self.bases, 1)

    def compute_energy(self, strains: Array, weights: Array, constants: Array) -> float:
        """Return the integral of stress times strain."""
        products = self.compute_stresses(strains, constants) * strains * weights[..., None]
        return float(products.sum((0, 1)) @ _ENTRY_COUNTS[: strains.shape[2]])

    def compute_forces(self, gradients: Array, weights: Array, stresses: Array) -> Array:
        """Return each cell's nodal forces, shape (cells, nodes, unknowns)."""
        tensors = np.tensordot(stresses * weights[..., None], self._work_map, 1)
        return (gradients @ tensors.swapaxes(2, 3)).sum(1)

    def compute_stiffness(self, gradients: Array, weights: Array, constants: Array) -> Array:
        """Return the element matrices, shape (cells, nodes, nodes, unknowns, unknowns)."""
        cell_count, point_count, node_count, size = gradients.shape
        flat = gradients.reshape(cell_count, point_count, -1)
        products = (flat * weights[..., None]).swapaxes(1, 2) @ flat
        products = products.reshape(cell_count, node_count, size, node_count, size).swapaxes(2, 3)
        moduli = np.einsum("kia,mkl,ljb->mabij", self._work_map, self.bases, self.strain_map)
        moduli = np.tensordot(constants, moduli, 1).reshape(cell_count, size**2, -1)
        matrices = products.reshape(cell_count, node_count**2, -1) @ moduli
        return matrices.reshape(cell_count, node_count, node_count, *[self.unknown_count] * 2)

    def compute_equivalent(self, stresses: Array) -> Array:
        """Return the von Mises stress or the flux's magnitude, along the last axis."""
        if not self.is_elastic or stresses.shape[-1] == 1:
            return np.linalg.norm(stresses, axis=-1)
        return compute_von_mises(stresses.reshape(-1, 6)).reshape(stresses.shape[:-1])

    def build_rigid_modes(self, points: Array) -> Array:
        """Return the motions without strain, shape (points, unknowns, modes)."""
        count = self.unknown_count
        modes = [np.tile(row, (len(points), 1)) for row in np.eye(count)]
        if self.is_axisymmetric:
            return modes[1][..., None]
        offsets = (points - points.mean(0)) / (np.ptp(points, axis=0).max() or 1)
        for first, second in combinations(range(count), 2):
            modes.append(np.zeros((len(points), count)))
            modes[-1][:, first], modes[-1][:, second] = -offsets[:, second], offsets[:, first]
        return np.stack(modes, -1)

    def fit_rigid_motion(self, points: Array, values: Array) -> Array:
        """Return the motion without strain that is closest to `values`."""
        modes = self.build_rigid_modes(points)
        return modes @ np.linalg.lstsq(np.concatenate(modes), values.ravel(), rcond=None)[0]

    def compute_lame_constants(self, constants: Array) -> tuple[Array, Array]:
        """Return the solid's lambda and mu. In plane stress, `constants` has a reduced lambda."""
        first, shear = constants.T
        return (2 * shear * first / (2 * shear - first) if self is PLANE_STRESS else first), shear

    @property
    def _work_map(self) -> Array:
        return self.strain_map * _ENTRY_COUNTS[: len(self.strain_map), None, None]


def _build_elasticity(name: str, dimension: int) -> Physics:
    strain_map = np.zeros((6, 3, 3))
    strain_map[range(6), TENSOR_ROWS, TENSOR_COLUMNS] += 0.5
    strain_map[range(6), TENSOR_COLUMNS, TENSOR_ROWS] += 0.5
    strain_map = strain_map[:, :dimension, :dimension]
    if name == "axisymmetric":
        strain_map = np.pad(strain_map, ((0, 0), (0, 0), (0, 1)))
        strain_map[2, 0, 2] = 1
    is_normal = np.arange(6) < (2 if name == "plane stress" else 3)
    bases = np.array([np.outer(is_normal, is_normal), 2 * np.eye(6)])
    return Physics(name, dimension, strain_map, bases)


SOLID = _build_elasticity("solid", 3)
PLANE_STRESS = _build_elasticity("plane stress", 2)
PLANE_STRAIN = _build_elasticity("plane strain", 2)
AXISYMMETRIC = _build_elasticity("axisymmetric", 2)
POTENTIAL = Physics("potential", 2, np.eye(2)[:, None], np.eye(2)[None])
