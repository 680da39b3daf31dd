"""The public kNN upsampler, for numpy arrays and torch tensors."""

from __future__ import annotations

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from supermesh_core.errors import FieldError, MeshError, SuperMeshError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import (
    Device,
    Sparse,
    Tensor,
    as_contiguous,
    build_gather_matrix,
    convert_to_device,
    convert_to_numpy,
    get_device,
    is_torch_tensor,
)
from supermesh_core.mesh.neighbours import SearchTree
from supermesh_core.mesh.upsampler import NEIGHBOUR_COUNT, Upsampler


class KnnUpsampler:
    """Interpolates from coarse points to fine points by inverse squared distance.

    A fine value is sum_j(u_j / d_j^2) / sum_j(1 / d_j^2) over the `k` nearest coarse points j, as
    in torch_geometric's `knn_interpolate`. The neighbours are searched once, on construction: on
    the GPU if `fine_points` is a CUDA tensor and CuPy is installed.

    Parameters
    ----------
    coarse_points, fine_points
        numpy arrays or torch tensors of shape (points, dimension).
    k
        The number of neighbours. All coarse points are used if there are fewer.

    Raises
    ------
    SuperMeshError
        If the points are not finite, have no rows or differ in dimension, or `k` is below 1.

    Examples
    --------
    >>> upsampler = KnnUpsampler([[0.0], [3.0]], [[1.0]], k=2)
    >>> upsampler([10.0, 20.0])
    array([12.])
    """

    def __init__(
        self,
        coarse_points: ArrayLike | Tensor,
        fine_points: ArrayLike | Tensor,
        k: int = NEIGHBOUR_COUNT,
    ) -> None:
        sources = _convert_points(coarse_points, "coarse_points")
        targets = _convert_points(fine_points, "fine_points")
        if sources.shape[1] != targets.shape[1]:
            raise MeshError(
                f"coarse_points has dimension {sources.shape[1]}, but fine_points has "
                f"{targets.shape[1]}. They must be equal."
            )
        if not isinstance(k, Integral) or k < 1:
            raise SuperMeshError(f"k must be an integer of at least 1, not {k!r}.")
        self._source_count: int = len(sources)
        device = get_device(fine_points)
        search_device = device if device and device.type == "cuda" else None
        self._upsampler: Upsampler = Upsampler.from_search(
            SearchTree(sources), convert_to_device(targets, search_device), int(k)
        )
        self._matrices: dict[tuple[Device, str], Sparse] = {}

    def __call__(self, values: ArrayLike | Tensor) -> Tensor:
        """Map `values` of shape (coarse points, ...) to shape (fine points, ...).

        A torch tensor gives a tensor on the same device, differentiable with respect to `values`.
        Anything else gives a numpy array. The result has the floating-point dtype of `values`;
        integers give the library's default one.

        Raises
        ------
        FieldError
            If `values` is not real and numeric, or does not have a row for each coarse point.
        """
        array = _convert_values(values, "values", FieldError)
        if tuple(array.shape[:1]) != (self._source_count,):
            raise FieldError(
                f"values has shape {tuple(array.shape)}, but needs a row for each of the "
                f"{self._source_count} coarse points."
            )
        device = get_device(array)
        dtype_name = "float64" if array.dtype.itemsize > 4 else "float32"  # MPS has no float64
        if (device, dtype_name) not in self._matrices:
            weights = as_contiguous(self._upsampler.weights, dtype_name)
            self._matrices[device, dtype_name] = build_gather_matrix(
                convert_to_device(self._upsampler.neighbours, device),
                convert_to_device(weights, device),
                self._source_count,
            )
        result = self._matrices[device, dtype_name] @ array.reshape(self._source_count, -1)
        result = result.reshape(len(result), *array.shape[1:])
        return result if device else result.astype(array.dtype, copy=False)


def _convert_points(points: ArrayLike | Tensor, name: str) -> Array:
    array = _convert_values(points, name, MeshError)
    array = convert_to_numpy(array.cpu().double()) if is_torch_tensor(array) else array
    if array.ndim != 2 or not array.size:
        raise MeshError(f"{name} has shape {array.shape}, expected (points, dimension).")
    if not np.isfinite(array).all():
        raise MeshError(f"{name} contains NaN or infinity.")
    return np.asarray(array, np.float64)


def _convert_values(values: Tensor, name: str, error_type: type[SuperMeshError]) -> Tensor:
    """Return a floating-point array or tensor."""
    message = f"{name} must be an array of real numbers, not this {type(values).__name__}."
    if is_torch_tensor(values):
        if values.is_complex():
            raise error_type(message)
        return values if values.is_floating_point() else values * 1.0
    try:
        array = np.asarray(values)
    except ValueError as error:  # rows of different lengths
        raise error_type(message) from error
    if array.dtype.kind not in "biuf":
        raise error_type(message)
    return array if array.dtype.kind == "f" else array.astype(np.float64)
