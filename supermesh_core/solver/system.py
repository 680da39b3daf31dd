"""Assembly and solution of a linear problem on quadratic simplices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr
from scipy.sparse import bsr_matrix, csr_matrix, diags, identity, kron, vstack
from scipy.sparse.linalg import splu

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.solver.indexing import apply_blocks, sum_by_index
from supermesh_core.solver.physics import Physics
from supermesh_core.solver.quadratic_mesh import QuadraticMesh
from supermesh_core.solver.result import UnsupportedResultError
from supermesh_core.solver.supports import Constraints

_CHUNK_SIZE = 250  # cells; their matrices fit in the cache
_PENALTY, _REGULARIZATION = 1e6, 1e-14
_TOLERANCE, _MAX_ITERATION_COUNT = 5e-5, 400  # in the energy norm
_MAX_DIRECT_SIZE, _MAX_FALLBACK_SIZE = 4000, 200_000  # unknowns, in 3D


class LinearSystem:
    """The stiffness of a mesh whose cells have the material `constants`.

    Attributes
    ----------
    weights
        The quadrature weights, shape (cells, points).
    """

    def __init__(self, mesh: QuadraticMesh, physics: Physics, constants: Array) -> None:
        self._mesh, self._physics, self._constants = mesh, physics, constants
        rule = physics.integrate_cells(mesh.shape, mesh.points[mesh.cells])[0]
        self._gradients, self.weights = rule.gradients, rule.weights

    def solve_equilibrium(
        self,
        forces: Array,
        constraints: Constraints,
        start: Array,
        cell_bodies: Array,
        coupling: csr_matrix | None,
    ) -> tuple[Array, float]:
        """Return the solution, and the fraction of the load that no support or other load balances.

        A body that is free to move keeps the mean position that it has in `start`. `coupling` is
        a further stiffness between the points.
        """
        mesh, matrix, count = self._mesh, self._assemble_matrix(), forces.shape[1]
        if coupling is not None:
            matrix += kron(coupling, np.eye(count)).tobsr((count, count))
        fixed, free = constraints.projectors, np.eye(count) - constraints.projectors
        solution = apply_blocks(free, start) + constraints.values
        residual = apply_blocks(free, forces - (matrix @ solution.ravel()).reshape(forces.shape))
        energy = abs(solution.ravel() @ (matrix @ solution.ravel()))
        rows = np.arange(len(forces)).repeat(np.diff(matrix.indptr))
        diagonal = np.flatnonzero(matrix.indices == rows)
        scales = np.trace(matrix.data[diagonal], axis1=1, axis2=2)[:, None, None]
        springs = _PENALTY * fixed + _REGULARIZATION * np.eye(count)
        masses = np.bincount(mesh.cells.ravel(), self.weights.sum(1).repeat(mesh.cells.shape[1]))
        bodies, floating, imbalance = np.zeros(len(forces), int), [], 0.0
        bodies[mesh.cells] = cell_bodies[:, None]
        for body in range(bodies.max() + 1):
            points = np.flatnonzero(bodies == body)
            modes = self._find_free_modes(points, fixed[points], masses[points])
            if modes.shape[2]:
                resultants = np.tensordot(residual[points], modes, 2)
                relief = masses[points, None] * (modes @ resultants)
                residual[points] -= relief
                imbalance += np.abs(relief).sum() / (np.abs(forces).sum() + 1e-300)
                # The load is now balanced, so springs that only stop these modes carry no force.
                pivots = qr(modes.reshape(-1, modes.shape[2]).T, mode="r", pivoting=True)[1]
                pinned, axes = np.divmod(pivots[: modes.shape[2]], count)
                springs[points[pinned], axes, axes] += 1
                floating.append((points, modes))
        matrix.data[diagonal] += scales * springs
        correction = self._solve_system(matrix, matrix.data[diagonal], residual, energy)
        for points, modes in floating:
            motion = np.tensordot(correction[points] * masses[points, None], modes, 2)
            correction[points] -= modes @ motion
        return solution + apply_blocks(free, correction), imbalance

    def compute_stresses(self, solution: Array) -> Array:
        """Return each cell's stress, extrapolated to its nodes: (cells, nodes, components)."""
        shape, physics = self._mesh.shape, self._physics
        strains = physics.compute_strains(self._gradients, solution[self._mesh.cells])
        fit = np.linalg.inv(shape.linear.evaluate_functions(shape.build_quadrature()[0]))
        extrapolation = shape.linear.evaluate_functions(shape.nodes) @ fit
        return extrapolation @ physics.compute_stresses(strains, self._constants)

    def _assemble_matrix(self) -> bsr_matrix:
        cells, count = self._mesh.cells, self._physics.unknown_count
        incidence = Cells.from_table(cells).build_incidence(len(self._mesh.points))
        pattern = (incidence.T @ incidence).tocsr()
        pattern.sort_indices()
        pattern.data = np.arange(pattern.nnz)
        data = np.zeros((pattern.nnz, count, count))
        rows, columns = np.broadcast_arrays(cells[:, :, None], cells[:, None])
        entries = np.asarray(pattern[rows.ravel(), columns.ravel()]).reshape(rows.shape)
        for start in range(0, len(cells), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            targets, indices = np.unique(entries[chunk], return_inverse=True)
            matrices = self._physics.compute_stiffness(
                self._gradients[chunk], self.weights[chunk], self._constants[chunk]
            )
            data[targets] += sum_by_index(
                indices.reshape(entries[chunk].shape), matrices, len(targets)
            )
        return bsr_matrix((data, pattern.indices, pattern.indptr))

    def _find_free_modes(self, points: Array, fixed: Array, masses: Array) -> Array:
        """Return the rigid motions that the supports allow, orthonormal in the `masses`."""
        modes = self._physics.build_rigid_modes(self._mesh.points[points])
        blocked = (fixed @ modes).reshape(-1, modes.shape[2])
        eigenvalues, vectors = np.linalg.eigh(blocked.T @ blocked)
        modes = modes @ vectors[:, eigenvalues < 1e-8 * max(eigenvalues[-1], 1)]
        gram = np.einsum("pia,pib->ab", modes * masses[:, None, None], modes)
        return modes @ np.linalg.inv(np.linalg.cholesky(gram)).T

    def _solve_system(
        self, matrix: bsr_matrix, diagonal: Array, forces: Array, energy: float
    ) -> Array:
        if self._physics.dimension == 3 and forces.size > _MAX_DIRECT_SIZE:
            if (
                solution := self._solve_iteratively(matrix, diagonal, forces.ravel(), energy)
            ) is not None:
                return solution.reshape(forces.shape)
            if forces.size > _MAX_FALLBACK_SIZE:
                raise UnsupportedResultError("its stiffness matrix is too ill-conditioned")
        # Thin parts converge slowly, but their factors stay sparse.
        return _factorize(matrix)(forces.ravel()).reshape(forces.shape)

    def _solve_iteratively(
        self, matrix: bsr_matrix, diagonal: Array, forces: Array, energy: float
    ) -> Array | None:
        """Run conjugate gradients, with block Jacobi and an exact solve on the linear elements."""
        mesh, count = self._mesh, diagonal.shape[1]
        means = Cells.from_table(mesh.edges).build_incidence(mesh.corner_count) / 2
        prolongation = vstack([identity(mesh.corner_count), means])
        prolongation = kron(prolongation, np.eye(count)).tobsr((count, count))
        restricted = prolongation.T @ matrix
        solve_linear = _factorize(restricted @ prolongation)
        prolongation = prolongation.tocsr()
        prolongation.eliminate_zeros()
        indices = np.arange(len(diagonal) + 1)
        smoother = bsr_matrix((np.linalg.inv(diagonal), indices[:-1], indices))
        solution = prolongation @ solve_linear(prolongation.T @ forces)
        residual, direction, previous = forces - matrix @ solution, np.zeros(len(forces)), 1.0
        for _ in range(_MAX_ITERATION_COUNT):
            update = smoother @ residual
            update += prolongation @ solve_linear(prolongation.T @ residual - restricted @ update)
            product = residual @ update
            if abs(product) <= _TOLERANCE**2 * energy:
                return solution
            direction, previous = update + product / previous * direction, product
            change = matrix @ direction
            step = product / (direction @ change)
            solution += step * direction
            residual -= step * change
        return None


def _factorize(matrix: bsr_matrix) -> Callable[[Array], Array]:
    """Return the solver of a symmetric positive definite matrix."""
    scales = matrix.diagonal() ** -0.5
    scaled = (diags(scales) @ matrix.tocsr() @ diags(scales)).tocsc()
    factors = splu(scaled, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return lambda forces: scales * factors.solve(scales * forces)
