"""What is measured on a study's runs before training, for the fields of one association."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from supermesh_core.errors import StudyError, prefix_errors
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.pair import MeshPair, find_shared_axes
from supermesh_core.mesh.upsampler import match_positions
from supermesh_core.predictors.constraints import find_zero_boundary
from supermesh_core.predictors.descriptor import SIZE, InputDescriptor, RangeType, measure_mesh_pair
from supermesh_core.predictors.fields import Field, compute_spread
from supermesh_core.predictors.range_check import InputRange
from supermesh_core.training.cache import MeshPairCache
from supermesh_core.training.dataset import Pair, TrainingData
from supermesh_core.training.linearity import is_scale_invariant, obeys_hookes_law
from supermesh_core.training.mirrors import find_symmetric_axes
from supermesh_core.training.suggestion import stack_descriptors

logger = logging.getLogger(__name__)
_EXTREME_FRACTION, _MIN_ZERO_FRACTION = 0.25, 0.9


@dataclass(frozen=True)
class DatasetStatistics:
    """`extreme_cases` are the quarter of the cases that lie farthest from the mean descriptor.

    `spacing_ratios` is the typical fine cell size over the coarse one, for each of `axes`.
    `is_symmetric` says for each whether reflecting it maps most of the shapes onto themselves.
    With `has_fixed_mesh`, all pairs have the same coarse nodes.
    """

    fields: tuple[Field, ...]
    axes: tuple[int, ...]
    mesh_pairs: MeshPairCache
    paired_descriptors: list[InputDescriptor]
    unpaired_descriptors: dict[str, InputDescriptor]
    is_linear: bool
    extreme_cases: list[str]
    refinement_ratio: float
    spacing_ratios: Array
    is_symmetric: Array
    has_fixed_mesh: bool

    def compute_input_range(self, uses_ensemble: bool) -> InputRange:
        """Return the accepted inputs. With `uses_ensemble`, the expected error judges patterns."""

        def select_measures(descriptor: InputDescriptor) -> InputDescriptor:
            descriptor = descriptor.remove_measures("speed:", *[SIZE] * self.is_linear)
            return descriptor.convert_to_ensemble() if uses_ensemble else descriptor

        input_range = _compute_input_range(
            list(map(select_measures, self.paired_descriptors)),
            {name: select_measures(item) for name, item in self.unpaired_descriptors.items()},
        )
        # A constant field has no size, such as plastic strain below yield.
        limits = dict(input_range.limits)
        for name in (SIZE + field.name for field in self.fields if not self.is_linear):
            if not all(name in descriptor.measures for descriptor in self.paired_descriptors):
                limits[name] = 0.0, limits.get(name, (0.0, 0.0))[1]
        return replace(input_range, limits=limits)


def compute_statistics(
    data: TrainingData, fields: tuple[Field, ...], range_type: RangeType, max_cache_bytes: float
) -> DatasetStatistics:
    """Read each run once, and check that the pairs' meshes fit together.

    The `range_type` "general" is for a model of any shape, so nothing particular to the study's
    shapes is recorded: no zero boundary and no extreme cases.
    """
    association, first_pair = fields[0].association, data.pairs[0]
    is_for_study = range_type == "study"
    axes = find_shared_axes(first_pair.coarse.mesh, first_pair.fine.mesh, association)
    mesh_pairs = MeshPairCache(association, axes, max_cache_bytes)
    descriptors, zero_counts, symmetries, refinement_ratios = [], [], [], []
    spacing_ratios, gains, is_elastic, has_fixed_mesh = [], [], True, True
    first_positions = None
    for pair in data.pairs:
        coarse, fine = pair.coarse, pair.fine
        with prefix_errors(f"Case {pair.name}"):
            if find_shared_axes(coarse.mesh, fine.mesh, association) != axes:
                raise StudyError(
                    f"Its meshes differ in dimension or plane from {first_pair.name}'s."
                )
            meshes = mesh_pairs.get_pair(coarse.mesh, fine.mesh)
            meshes.check_order()
        coarse_values = coarse.gather_fields(meshes.coarse, fields)
        field_values = [*zip(coarse_values, fine.gather_fields(meshes.fine, fields), strict=True)]
        descriptor = InputDescriptor.from_run(meshes.coarse, fields, coarse_values, range_type)
        descriptor = replace(descriptor, case=pair.case)
        descriptors.append(descriptor.add_measures(measure_mesh_pair(meshes, range_type)))
        zero_counts.append([_count_boundary_zeros(meshes, *values) for values in field_values])
        symmetries.append(find_symmetric_axes(meshes.coarse))
        refinement_ratios.append(meshes.refinement_ratio)
        fine_spacing, spacing = (np.log(n.spacing).mean(1) for n in (meshes.fine, meshes.coarse))
        spacing_ratios.append(np.exp(fine_spacing - spacing))
        gains.append(
            np.array([compute_spread(f) / (compute_spread(c) or 1) for c, f in field_values])
        )
        is_elastic = is_elastic and obeys_hookes_law(meshes.coarse, coarse_values)
        positions = meshes.coarse.positions.T
        first_positions = positions if first_positions is None else first_positions
        has_fixed_mesh = has_fixed_mesh and match_positions(first_positions, positions) is not None

    unpaired_descriptors = {
        name: load_run().build_descriptor(fields, axes, range_type)
        for name, load_run in data.unpaired.items()
    }
    zero_boundary_fields = tuple(
        replace(field, has_zero_boundary=bool(is_for_study and zeros > _MIN_ZERO_FRACTION * total))
        for field, (zeros, total) in zip(fields, np.sum(zero_counts, 0), strict=True)
    )
    return DatasetStatistics(
        zero_boundary_fields,
        axes,
        mesh_pairs,
        descriptors,
        unpaired_descriptors,
        is_elastic or is_scale_invariant(descriptors, gains),
        _list_extreme_cases(data.pairs, descriptors) if is_for_study else [],
        float(np.median(refinement_ratios)),
        np.median(spacing_ratios, 0),
        np.mean(symmetries, 0) > 0.5,
        has_fixed_mesh,
    )


def _compute_input_range(
    paired: list[InputDescriptor], unpaired: dict[str, InputDescriptor]
) -> InputRange:
    """Return the pairs' range, extended repeatedly by the unpaired runs that pass its check."""
    input_range, included, excluded = InputRange.from_descriptors(paired), [*paired], {**unpaired}
    while names := [name for name in excluded if not input_range.find_violation(excluded[name])]:
        included += [excluded.pop(name) for name in names]
        extended = InputRange.from_descriptors(included)
        # Denser samples would otherwise shrink the tolerances.
        input_range = replace(extended, tolerances=extended.tolerances | input_range.tolerances)
    if excluded:
        logger.warning(
            "These coarse runs are unlike all the others, and the model will refuse them: %s",
            ", ".join(excluded),
        )
    return InputRange.from_descriptors(included, input_range.tolerances)


def _count_boundary_zeros(meshes: MeshPair, coarse: Array, fine: Array) -> tuple[int, int]:
    """Count the zero fine values, and all fine values, where the coarse boundary is zero."""
    is_zero = np.abs(fine[find_zero_boundary(meshes, coarse)]) <= 1e-6 * np.abs(fine).max()
    return int(is_zero.sum()), is_zero.size


def _list_extreme_cases(pairs: Sequence[Pair], descriptors: Sequence[InputDescriptor]) -> list[str]:
    rows = stack_descriptors(descriptors)
    order = np.argsort(-np.linalg.norm(rows - rows.mean(0), axis=1), kind="stable")
    cases = list(dict.fromkeys(pairs[index].case for index in order))
    return cases[: math.ceil(_EXTREME_FRACTION * len(cases))]
