"""Exact nearest-neighbour search: CuPy's k-d tree for CUDA tensors, and otherwise scipy's."""

from __future__ import annotations

from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from supermesh_core.mesh.device import (
    Tensor,
    convert_like,
    convert_to_numpy,
    get_namespace,
    is_torch_tensor,
)


class SearchTree(cKDTree):
    """scipy's k-d tree, with a copy on the GPU that is built on first use."""

    @cached_property
    def cuda_tree(self) -> Any:
        import cupy
        from cupyx.scipy.spatial import KDTree

        return KDTree(cupy.asarray(self.data))


def query_tree(
    tree: SearchTree, targets: Tensor, neighbour_count: int, search_radius: float = np.inf
) -> tuple[Tensor, Tensor]:
    """Find the points of `tree` that are nearest to each of `targets`, shape (targets, axes).

    Returns
    -------
    distances, indices
        Shape (targets, neighbour_count), nearest first, on the device of `targets`. A neighbour
        beyond `search_radius` may be omitted: its distance is infinite and its index `tree.n`.
    """
    is_tensor = is_torch_tensor(targets)
    if is_tensor and targets.is_cuda and len(targets) and tree.n and find_spec("cupy"):
        return _query_cuda_tree(tree.cuda_tree, targets, neighbour_count, search_radius)
    distances, indices = tree.query(
        convert_to_numpy(targets),
        list(range(1, neighbour_count + 1)),
        distance_upper_bound=search_radius,
        workers=-1 if is_tensor else 1,  # numpy callers run one chunk on each thread
    )
    return convert_like(distances, targets), convert_like(indices, targets)


def _query_cuda_tree(
    tree: Any, targets: Tensor, neighbour_count: int, search_radius: float
) -> tuple[Tensor, Tensor]:
    import cupy

    # CuPy's kernel ignores strides, and is exact under a radius only for a single neighbour.
    radius = float(search_radius) if neighbour_count == 1 else np.inf
    results = tree.query(
        cupy.from_dlpack(targets.contiguous()), neighbour_count, distance_upper_bound=radius
    )
    distances, indices = map(get_namespace(targets).from_dlpack, results)
    return distances.reshape(-1, neighbour_count), indices.reshape(-1, neighbour_count)
