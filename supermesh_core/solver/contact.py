"""Surfaces that touch, and whether they have slid or closed a gap, which only contact allows."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.solver.indexing import compute_set_keys
from supermesh_core.solver.result import CoarseResult
from supermesh_core.solver.shapes import build_facets

MAX_GAP, CANDIDATE_COUNT = 0.1, 32  # the gap is relative to a facet's size
_MAX_SLIP = 0.2  # relative to a facet's deformation
_MAX_SLIDING_FRACTION = 0.2  # of the points at which two tied bodies touch


class Touches(NamedTuple):
    """Each of `points` is a corner of the facet in `sources`, and lies on the one in `targets`."""

    points: Array
    sources: Array
    targets: Array
    is_contact: Array


def find_touches(
    result: CoarseResult, facets: Array, normals: Array, is_queried: Array, strains: Array
) -> Touches:
    """Return the corners in `is_queried` that lie on an opposite facet in the deformed state.

    `strains` has a magnitude for each point, which adds to the deformation of a facet.
    """
    solution, is_elastic = result.solution, result.solution.shape[1] > 1
    deformed = result.points + solution * is_elastic
    surface = replace(build_facets(deformed, facets), normals=normals)
    sources, points = np.nonzero(is_queried)[0], facets[is_queried]
    closest = surface.find_closest(
        deformed[points], facing=normals[sources], candidates=CANDIDATE_COUNT
    )
    corners, sizes = facets[closest.simplex_indices], surface.sizes[closest.simplex_indices]
    # The two sides of a thin wall also face opposite ways, but there a cell joins them.
    shared = result.corner_adjacency[points.repeat(corners.shape[1]), corners.ravel()]
    is_touching = ~np.asarray(shared).reshape(corners.shape).any(1)
    is_touching &= closest.distances < MAX_GAP * sizes
    opposite = np.einsum("pc,pca->pa", closest.weights, solution[corners])
    slips = np.linalg.norm(solution[points] - opposite, axis=1)
    deformations = np.linalg.norm(np.ptp(solution[corners], axis=1), axis=1)
    is_sliding = is_touching & (slips > _MAX_SLIP * (deformations + sizes * strains[points]))
    # Each pair of bodies counts alone, so that a large tie cannot hide a small contact.
    bodies = result.body_indices[np.column_stack([points, corners[:, 0]])]
    pairs = np.unique(compute_set_keys(bodies, len(deformed)), return_inverse=True)[1]
    limits = _MAX_SLIDING_FRACTION * np.bincount(pairs, is_touching)
    is_contact = is_sliding & (np.bincount(pairs, is_sliding) > limits)[pairs]
    return Touches(
        *(v[is_touching] for v in (points, sources, closest.simplex_indices, is_contact))
    )
