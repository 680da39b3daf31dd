"""Elasticity and potential problems on linear triangles and tetrahedra, with scikit-fem's basis."""

from __future__ import annotations

import numpy as np
import skfem
from scipy.linalg import solveh_banded
from scipy.sparse import bmat, csr_matrix, diags, tril
from scipy.sparse.csgraph import reverse_cuthill_mckee

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.predictors.constraints import compute_von_mises
from supermesh_core.predictors.metrics import compute_magnitude
from supermesh_core.solver.physics import TENSOR_COLUMNS, TENSOR_ROWS

# Weak springs remove the rigid body modes that the supports leave, as inertia relief would.
_RELATIVE_SPRING_STIFFNESS = 1e-8


class LinearElements:
    """The finite element operators of one mesh. Each solve takes several load cases.

    Parameters
    ----------
    points
        Shape (points, 2 or 3). Triangles lie in the x-y plane.
    cells
        Point indices, shape (cells, 3 or 4).
    """

    def __init__(self, points: Array, cells: Array) -> None:
        self.cells, self.dimension = cells, cells.shape[1] - 1
        self.points = points[:, : self.dimension]
        mesh_type = skfem.MeshTri if self.dimension == 2 else skfem.MeshTet
        mesh = mesh_type(self.points.T.copy(), cells.T.copy(), sort_t=False, validate=False)
        basis = skfem.Basis(mesh, mesh.elem(), intorder=1)
        self.volumes = basis.dx.sum(1)
        basis_gradients = np.stack([function.grad[..., 0] for (function,) in basis.basis], -1)
        self._incidence = incidence = Cells.from_table(cells).build_incidence(len(points))
        self._derivative_operators = [
            csr_matrix((derivatives.ravel(), incidence.indices, incidence.indptr), incidence.shape)
            for derivatives in basis_gradients
        ]
        self.point_volumes = incidence.T @ self.volumes / cells.shape[1]

    def solve_stress_tensors(
        self, lame_lambda: float, shear_modulus: float, is_fixed: Array, forces: Array
    ) -> Array:
        """Solve linear elasticity: `stress = lambda div(u) I + mu (grad(u) + grad(u)^T)`.

        Parameters
        ----------
        lame_lambda, shear_modulus
            The material. In 2D, they describe plane strain.
        is_fixed
            The displacement components that are zero, shape (axes, points).
        forces
            Nodal forces, shape (loads, axes, points).

        Returns
        -------
        Array
            Shape (loads, axes, axes, cells).
        """
        displacements = self.solve_displacements(lame_lambda, shear_modulus, is_fixed, forces)
        return self._compute_stress_tensors(lame_lambda, shear_modulus, displacements)

    def solve_displacements(
        self, lame_lambda: float, shear_modulus: float, is_fixed: Array, forces: Array
    ) -> Array:
        """Like `solve_stress_tensors`, but return the displacements, shaped like `forces`."""
        operators, axes = self._derivative_operators, range(self.dimension)
        products = [
            [left.T @ diags(self.volumes) @ right for right in operators] for left in operators
        ]
        laplacian = sum(products[axis][axis] for axis in axes)
        blocks = [
            [lame_lambda * products[i][j] + shear_modulus * products[j][i] for j in axes]
            for i in axes
        ]
        for axis in axes:
            blocks[axis][axis] += shear_modulus * laplacian
        stiffness = bmat(blocks, "csr")
        if not is_fixed.all(0).any():
            springs = np.tile(self.point_volumes, self.dimension) / np.ptp(self.points) ** 2
            stiffness += diags(_RELATIVE_SPRING_STIFFNESS * shear_modulus * springs)
        loads = forces.reshape(len(forces), -1)
        return _solve_system(stiffness, loads, is_fixed.ravel(), 0 * loads).reshape(forces.shape)

    def _compute_stress_tensors(
        self, lame_lambda: float, shear_modulus: float, displacements: Array
    ) -> Array:
        gradients = self.compute_gradients(displacements)
        dilatation = np.einsum("laan,bc->lbcn", gradients, np.eye(self.dimension))
        return lame_lambda * dilatation + shear_modulus * (gradients + gradients.swapaxes(1, 2))

    def solve_stress_components(
        self, poisson_ratio: float, is_plane_stress: bool, is_fixed: Array, forces: Array
    ) -> Array:
        """Return only the stresses of `solve_elasticity`."""
        return self.solve_elasticity(poisson_ratio, is_plane_stress, is_fixed, forces)[1]

    def solve_elasticity(
        self, poisson_ratio: float, is_plane_stress: bool, is_fixed: Array, forces: Array
    ) -> tuple[Array, Array]:
        """Return the displacements (loads, points, axes) and stresses (loads, cells, 6).

        The shear modulus is 1. `is_plane_stress` applies only in 2D; otherwise it is plane strain.
        """
        dimension = self.dimension
        is_plane_stress = is_plane_stress and dimension == 2
        lame_lambda = 2 * poisson_ratio / (1 - (1 if is_plane_stress else 2) * poisson_ratio)
        stresses = np.zeros((len(forces), 3, 3, len(self.cells)))
        displacements = self.solve_displacements(lame_lambda, 1.0, is_fixed, forces)
        stresses[:, :dimension, :dimension] = self._compute_stress_tensors(
            lame_lambda, 1.0, displacements
        )
        if dimension == 2 and not is_plane_stress:
            stresses[:, 2, 2] = poisson_ratio * (stresses[:, 0, 0] + stresses[:, 1, 1])
        return displacements.swapaxes(1, 2), stresses[:, TENSOR_ROWS, TENSOR_COLUMNS].swapaxes(1, 2)

    def solve_potential_gradients(
        self, is_fixed: Array, potentials: Array, sources: Array
    ) -> Array:
        """Solve Poisson's equation, `-div(grad(u)) = f`.

        Parameters
        ----------
        is_fixed
            The points at which `u` equals `potentials`, shape (points,).
        potentials, sources
            Prescribed values, and the nodal integrals of `f`; shape (loads, points).

        Returns
        -------
        Array
            `grad(u)`, shape (loads, axes, cells).
        """
        return self.compute_gradients(self.solve_potentials(is_fixed, potentials, sources))

    def solve_potentials(self, is_fixed: Array, potentials: Array, sources: Array) -> Array:
        """Like `solve_potential_gradients`, but return `u`, shape (loads, points)."""
        laplacian = sum(
            operator.T @ diags(self.volumes) @ operator for operator in self._derivative_operators
        )
        return _solve_system(laplacian, sources, is_fixed, potentials * is_fixed)

    def average_to_points(self, cell_values: Array, is_weighted: bool = True) -> Array:
        """Return the mean of each point's adjacent cells, weighted by volume or not."""
        weights = self.volumes if is_weighted else np.ones(len(self.cells))
        operator = self._incidence.T @ diags(weights)
        return diags(1 / operator.sum(1).A1) @ operator @ cell_values

    def select_first_cell_values(self, cell_values: Array) -> Array:
        """Return the paper's labels: the value of each point's lowest-numbered adjacent cell."""
        return cell_values[np.unique(self.cells, return_index=True)[1] // self.cells.shape[1]]

    def compute_gradients(self, values: Array) -> Array:
        """Map shape (loads, ..., points) to (loads, axes, ..., cells)."""
        columns, shape = values.reshape(-1, values.shape[-1]).T, (*values.shape[:-1], -1)
        return np.stack(
            [(operator @ columns).T.reshape(shape) for operator in self._derivative_operators], 1
        )


def compute_equivalent_scalar(components: Array) -> Array:
    """Return each row's von Mises stress if it has 6 components, and otherwise its length."""
    if components.shape[1] == 6:
        return compute_von_mises(components)[:, 0]
    return compute_magnitude(components)


def _solve_system(matrix: csr_matrix, loads: Array, is_fixed: Array, prescribed: Array) -> Array:
    """Solve for each row of `loads`. Banded Cholesky is several times faster than scipy's LU."""
    free = np.flatnonzero(~is_fixed)
    free = free[reverse_cuthill_mckee(csr_matrix(matrix[free][:, free]), symmetric_mode=True)]
    lower = tril(matrix[free][:, free], format="coo")
    band = np.zeros((1 + (lower.row - lower.col).max(), len(free)), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    solution = np.array(prescribed, float)
    right_hand_sides = (loads.T - matrix @ prescribed.T)[free]
    solution[:, free] = solveh_banded(
        band, right_hand_sides, overwrite_ab=True, lower=True, check_finite=False
    ).T
    return solution
