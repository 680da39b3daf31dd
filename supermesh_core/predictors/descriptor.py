"""The measures and patterns of a run that the range check compares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, TypeAlias

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.fields import Field, Scaling, split_fields
from supermesh_core.predictors.projection import compute_local_mean, compute_projection_score

# A "study" range accepts runs that resemble the training runs. A "general" range accepts any shape
# in any position, and checks only the type and the quality of the mesh and the field. An "ensemble"
# range checks what the expected error may miss: units, resolution, element type, size, noise,
# and the narrow walls and other load cases on which all networks make the same error.
RangeType: TypeAlias = Literal["study", "general", "ensemble"]
RANGE_TYPES: tuple[RangeType, ...] = ("study", "general", "ensemble")
SIZE = "size:"
SHAPE = ""  # the key of the boundary's pattern, which no field name can equal
PROJECTION = "projection:"  # the name of the measure from `compute_projection_score`
_COSINES_PER_AXIS = 4


@dataclass(frozen=True)
class InputDescriptor:
    """A run as a few numbers.

    Attributes
    ----------
    measures
        By `rule:subject`. These names are keys in model files.
    patterns
        Low-order cosine coefficients, by field name or `SHAPE`.
    case
        In training, a name that the time steps of one run share.
    """

    measures: dict[str, float]
    patterns: dict[str, Array]
    range_type: RangeType = "study"
    case: str | None = None

    @classmethod
    def from_run(
        cls,
        nodes: Nodes,
        fields: Sequence[Field],
        values: Sequence[Array],
        range_type: RangeType = "study",
    ) -> InputDescriptor:
        """Describe a coarse run. `values` has shape (nodes, components) for each of `fields`."""
        if range_type == "general":
            return cls(_measure_general_run(nodes, fields[0].name, values[0]), {}, "general")
        mesh, is_study = nodes.mesh, range_type == "study"
        measures = {f"extent:{'xyz'[axis]}": float(mesh.extents[axis]) for axis in nodes.frame.axes}
        measures["cells:"] = len(mesh.cells)
        measures["cell type:(points per cell)"] = float(mesh.cells.sizes.mean())
        scaling = Scaling.from_values(fields, values)
        scaled = scaling.scale_values(values)
        arrays = scaled * scaling.spreads, scaled - compute_local_mean(nodes, scaled)
        for field, columns, deviations in zip(
            fields, *(split_fields(fields, array) for array in arrays), strict=True
        ):
            if columns.any():
                measures[SIZE + field.name] = float(np.sqrt((columns**2).sum(1).mean()))
            if scaled.any():
                measures[f"roughness:{field.name}"] = float(np.sqrt((deviations**2).mean()))
        measures["narrowness:"] = nodes.body_boundary.compute_narrowness()
        patterns = {}
        if is_study and (boundary := nodes.boundary).tree.n:
            areas = boundary.radii ** (len(boundary.centres) - 1)
            patterns[SHAPE] = _compute_cosine_coefficients(
                boundary.centres / nodes.box_extents, areas, np.ones((len(areas), 1))
            ).ravel()
        if scaled.any():  # constant fields pass through a model unchanged
            coefficients = _compute_cosine_coefficients(
                nodes.positions / nodes.box_extents, nodes.spacing.prod(0), scaled
            )
            columns = (split_fields(fields, array) for array in (scaled, coefficients))
            for field, unscaled, field_values, pattern in zip(
                fields, values, *columns, strict=True
            ):
                patterns[field.name] = _normalize_pattern(pattern)
                if is_study:
                    measures[f"peak:{field.name}"] = float(np.abs(field_values).max())
                if is_study and _is_velocity(field, fields):
                    measures[f"speed:{field.name}"] = float(np.sqrt((unscaled**2).sum(1).mean()))
        descriptor = cls(measures, patterns)
        return descriptor if is_study else descriptor.convert_to_ensemble()

    def remove_measures(self, *prefixes: str) -> InputDescriptor:
        """Return a copy without the measures whose names start with one of `prefixes`."""
        measures = {n: value for n, value in self.measures.items() if not n.startswith(prefixes)}
        return replace(self, measures=measures)

    def convert_to_ensemble(self) -> InputDescriptor:
        """Convert from the range type "study"."""
        measures = self.remove_measures("peak:").measures
        measures = {  # rules with wider limits
            re.sub("^roughness:", "scatter:", re.sub("^extent:", "length:", name)): value
            for name, value in measures.items()
        }
        patterns = {name: pattern for name, pattern in self.patterns.items() if name != SHAPE}
        return InputDescriptor(measures, patterns, "ensemble", self.case)

    def add_measures(self, measures: dict[str, float]) -> InputDescriptor:
        """Return a copy that also has `measures`."""
        return replace(self, measures=self.measures | measures)


def measure_refinement(ratio: float, range_type: RangeType) -> dict[str, float]:
    """Return the measure of a refinement `ratio`, which each range type limits differently."""
    return {"ratio:" if range_type == "general" else "refinement:": ratio}


def measure_mesh_pair(pair: MeshPair, range_type: RangeType = "study") -> dict[str, float]:
    """Return the measures that relate the fine mesh to the coarse mesh."""
    measures = measure_refinement(pair.refinement_ratio, range_type)
    if range_type == "general":
        dimension = pair.coarse.mesh.dimension
        measures["other cells:fine"] = _compute_non_simplex_fraction(pair.fine.mesh, dimension)
    coarse, fine = pair.coarse.boundary, pair.fine.boundary
    if coarse.tree.n and fine.tree.n:
        _, sample_indices, fine_distances = coarse.find_nearest(fine.centres)
        _, _, coarse_distances = fine.find_nearest(coarse.centres)
        gaps = [fine_distances / coarse.radii[sample_indices], coarse_distances / coarse.radii]
        gaps_in_cells = np.concatenate(gaps) / 2
        measures["gap:on average"] = float(gaps_in_cells.mean())
        measures["largest gap:in places"] = float(gaps_in_cells.max())
    return measures


def get_pattern_length(component_count: int, axes: Sequence[int]) -> int:
    """Return the number of coefficients in the pattern of a field."""
    return component_count * int(_COSINES_PER_AXIS ** len(axes))


def _measure_general_run(nodes: Nodes, field_name: str, values: Array) -> dict[str, float]:
    """No measure depends on the position, orientation or size of the mesh."""
    mesh, norm = nodes.mesh, np.linalg.norm(values) + 1e-300
    entries = mesh.cells.offsets[:-1] + np.arange(mesh.dimension + 1)[:, None]
    corners = mesh.cells.connectivity[entries]
    edges = (mesh.points[tail] - mesh.points[head] for tail, head in combinations(corners, 2))
    squares = np.array([np.einsum("na,na->n", edge, edge) for edge in edges])
    principal_extents = np.linalg.eigvalsh(np.cov(nodes.positions)).clip(min=0) ** 0.5
    non_simplex_fraction = _compute_non_simplex_fraction(mesh, mesh.dimension)
    return {
        "other cells:coarse": non_simplex_fraction,
        PROJECTION: 0.0 if non_simplex_fraction else compute_projection_score(nodes, values),
        "warp:": float(principal_extents[: -mesh.dimension].sum() / principal_extents[-1]),
        "few cells:": len(mesh.cells),
        "stretch:": float(np.median(squares.max(0) / (squares.min(0) + 1e-300)) ** 0.5),
        "narrowness:": nodes.body_boundary.compute_narrowness(),
        f"negative:{field_name}": float(np.linalg.norm(values.clip(max=0)) / norm),
        f"noise:{field_name}": float(
            np.linalg.norm(values - compute_local_mean(nodes, values)) / norm
        ),
    }


def _compute_non_simplex_fraction(mesh: Mesh, dimension: int) -> float:
    """Return the fraction of the cells that are not linear simplices of `dimension`."""
    return float((mesh.cells.sizes != dimension + 1).mean()) if mesh.dimension == dimension else 1.0


def _is_velocity(field: Field, fields: Sequence[Field]) -> bool:
    """For formats 1 to 3. `U` on points and without a pressure field is a displacement."""
    has_pressure = any(re.match("p$|p_|pres", other.name.casefold()) for other in fields)
    is_flow = field.association == "cell" or has_pressure
    is_named = re.search("veloc|^vel|momentum" + "|^[uv]$" * is_flow, field.name.casefold())
    return field.components in (2, 3) and bool(is_named)


def _compute_cosine_coefficients(positions: Array, volumes: Array, values: Array) -> Array:
    """Return the volume-weighted means of `values` times each product of one cosine per axis.

    `positions` has shape (axes, nodes) and ranges from -0.5 to 0.5. The result has shape
    (`_COSINES_PER_AXIS` ** axes, components).
    """
    angles = (np.pi * (positions + 0.5)).astype(np.float32)
    orders = np.arange(_COSINES_PER_AXIS, dtype=np.float32)[:, None]
    amplitudes = np.where(orders, np.float32(2**0.5), 1)
    first_axis, *other_axes = np.cos(angles[:, None] * orders) * amplitudes
    weighted = (values.T * (volumes / volumes.sum())).astype(np.float32)
    products = np.ones((1, len(values)), np.float32)
    for cosines in other_axes:
        products = (products[:, None] * cosines).reshape(-1, len(values))
    return np.vstack([products @ (weighted * cosine).T for cosine in first_axis])


def _normalize_pattern(coefficients: Array) -> Array:
    """Flatten `coefficients`, and limit their norm per component to 1."""
    pattern = coefficients.ravel() / coefficients.shape[1] ** 0.5
    return pattern / max(float(np.linalg.norm(pattern)), 1.0)
