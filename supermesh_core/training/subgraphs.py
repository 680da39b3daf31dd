"""Subgraphs of a large coarse mesh, on which a network predicts the same as on the whole mesh."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import issparse

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.halo import select_partition
from supermesh_core.mesh.nodes import Nodes


def partition_nodes(nodes: Nodes, max_size: int) -> Array:
    """Return each node's partition index, from bisecting until none has over `max_size` nodes."""
    partitions = [np.arange(len(nodes))]
    while len(partitions[0]) > max_size:
        partitions = [
            indices[select_partition(nodes.positions.take(indices, 1), half, 2)]
            for indices in partitions
            for half in range(2)
        ]
    labels = np.empty(len(nodes), int)
    for label, indices in enumerate(partitions):
        labels[indices] = label
    return labels


def extract_subgraph(
    nodes: Nodes, hop_count: int, coarse_inputs: Any, fine_inputs: Any
) -> tuple[Array, Any, Any]:
    """Return the coarse nodes that `fine_inputs` depend on, and both inputs restricted to them."""
    node_indices = np.unique(fine_inputs.upsampler.indices)
    for _ in range(hop_count):
        node_indices = np.unique(nodes.adjacency[node_indices].indices)

    def expand_indices(length: int) -> Array:
        """An input may have several consecutive rows or columns for each node."""
        stride = length // len(nodes)
        return (node_indices[:, None] * stride + np.arange(stride)).ravel()

    def select_columns(array: Any) -> Any:
        return array[:, expand_indices(array.shape[1])] if issparse(array) else array

    coarse_arrays = (
        select_columns(array[expand_indices(array.shape[0])]) for array in coarse_inputs
    )
    return (
        node_indices,
        type(coarse_inputs)(*coarse_arrays),
        type(fine_inputs)(*map(select_columns, fine_inputs)),
    )
