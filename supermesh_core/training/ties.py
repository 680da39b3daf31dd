"""Data augmentation at near ties between a fine node's last coarse neighbour and the next one.

The upsampler is discontinuous at such a tie. A network that is trained on only one side of it can
have a large error at a corner, in a slightly different case.
"""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.pair import NodeChunk
from supermesh_core.mesh.upsampler import Upsampler, normalize_rows

_MIN_WEIGHT_RATIO = 0.8  # a difference of about 10% in distance


def append_tied_nodes(chunk: NodeChunk, fine: Nodes) -> NodeChunk:
    """Drop the chunk's last neighbour, and append the tied boundary nodes again with that one."""
    search, indices = chunk.upsampler, np.asarray(chunk.rows)
    is_tied = search.weights[:, -1] > _MIN_WEIGHT_RATIO * search.weights[:, -2]
    tied_rows = np.flatnonzero(is_tied & fine.is_in_boundary_cell[indices])
    neighbours, weights = (
        np.vstack([array[:, :-1], np.delete(array[tied_rows], -2, 1)])
        for array in (search.neighbours, search.weights)
    )
    rows = np.concatenate([np.arange(len(indices)), tied_rows])
    distances = search.nearest_distance[rows]
    upsampler = Upsampler(neighbours, normalize_rows(weights), distances, search.source_count)
    return NodeChunk(indices[rows], upsampler)
