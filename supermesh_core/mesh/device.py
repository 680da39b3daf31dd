"""Array operations that accept numpy arrays and torch tensors, and the choice of a device.

Numerical code is written once, in the operations that numpy and torch spell alike. The functions
here cover the remainder. torch is imported only after a device other than the CPU is selected.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_matrix

from supermesh_core.errors import SuperMeshError, require_extra

Tensor: TypeAlias = Any  # a numpy array or a torch tensor
Sparse: TypeAlias = Any  # a matrix that multiplies a Tensor with @
Device: TypeAlias = Any  # a torch.device, or None for numpy
DEVICE_NAMES = ("auto", "cpu", "cuda")
# On fewer fine nodes the CPU finishes before torch is imported and CUDA is initialised.
MIN_GPU_NODE_COUNT = 4_000_000


def resolve_device(device: str | Device, node_count: int) -> Device:
    """Return the torch device for a prediction on `node_count` fine nodes, or None for numpy.

    Parameters
    ----------
    device
        One of `DEVICE_NAMES`. A `torch.device` is returned unchanged.
    node_count
        With `"auto"`, fewer than `MIN_GPU_NODE_COUNT` nodes select numpy without importing torch.

    Raises
    ------
    SuperMeshError
        If the name is unknown, or is `"cuda"` and torch finds no GPU.
    """
    if type(device).__module__ == "torch":
        return device
    if device not in DEVICE_NAMES:
        raise SuperMeshError(f"device must be one of {', '.join(DEVICE_NAMES)}, not {device!r}.")
    is_auto = device == "auto"
    if device == "cpu" or (is_auto and (node_count < MIN_GPU_NODE_COUNT or not find_spec("torch"))):
        return None
    with require_extra("gpu", f"The device '{device}'"):
        import torch
    if torch.cuda.is_available():
        return torch.device("cuda")
    if is_auto:
        return None
    raise SuperMeshError("The device 'cuda' is not available: torch finds no GPU. Choose 'cpu'.")


def is_torch_tensor(array: object) -> bool:
    """Return whether `array` is a torch tensor, without importing torch."""
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def get_namespace(array: Tensor) -> Any:
    """Return the module whose functions accept `array`: torch or numpy."""
    return sys.modules["torch"] if is_torch_tensor(array) else np


def get_device(array: Tensor) -> Device:
    """Return the device of a torch tensor, or None for a numpy array."""
    return array.device if is_torch_tensor(array) else None


def convert_to_device(array: Tensor, device: Device) -> Tensor:
    """Return `array` on `device`. It is copied only if it is elsewhere."""
    if device is None:
        return convert_to_numpy(array)
    if is_torch_tensor(array):
        return array.to(device)
    return sys.modules["torch"].tensor(np.ascontiguousarray(array), device=device)


def convert_like(array: Tensor, reference: Tensor) -> Tensor:
    """Return `array` on the device of `reference`."""
    return convert_to_device(array, get_device(reference))


def convert_to_numpy(array: Tensor) -> Tensor:
    """Return a tensor's values as a numpy array; a numpy array is returned unchanged."""
    if not is_torch_tensor(array):
        return array
    # A GPU writes to page-locked memory several times faster than to pageable memory.
    buffer = get_namespace(array).empty(array.shape, dtype=array.dtype, pin_memory=array.is_cuda)
    return buffer.copy_(array.detach()).numpy()


def as_contiguous(array: Tensor, dtype_name: str | None = None) -> Tensor:
    """Return `array` in row-major layout, with the dtype named `dtype_name` if that is set."""
    if not is_torch_tensor(array):
        return np.ascontiguousarray(array, dtype_name)
    dtype = getattr(get_namespace(array), dtype_name) if dtype_name else array.dtype
    return array.to(dtype).contiguous()


def as_float32(array: Tensor) -> Tensor:
    """Return `array` in row-major layout and single precision."""
    return as_contiguous(array, "float32")


def create_zeros(shape: tuple[int, ...], reference: Tensor) -> Tensor:
    """Return zeros with the dtype and the device of `reference`."""
    is_tensor = is_torch_tensor(reference)
    return reference.new_zeros(shape) if is_tensor else np.zeros(shape, reference.dtype)


def find_nonzero(mask: Tensor) -> Tensor:
    """Return the indices of the true entries of a one-dimensional `mask`."""
    return get_namespace(mask).where(mask)[0]


def select_columns(array: Tensor, indices: Tensor) -> Tensor:
    """Return `array[:, indices]` in row-major layout, on the device of `indices`."""
    array = convert_like(array, indices)
    return array[:, indices] if is_torch_tensor(array) else array.take(indices, 1)


def build_gather_matrix(columns: Tensor, weights: Tensor, column_count: int) -> Sparse:
    """Return the sparse matrix with `weights` at `columns`, both of shape (rows, entries)."""
    if is_torch_tensor(weights):
        return _GatherMatrix(columns, weights)
    row_count, entry_count = columns.shape
    row_offsets = np.arange(0, columns.size + 1, entry_count, dtype=np.int32)
    return csr_matrix((weights.ravel(), columns.ravel(), row_offsets), (row_count, column_count))


def build_incidence_matrix(offsets: Tensor, connectivity: Tensor, point_count: int) -> Sparse:
    """Return the (cells, points) matrix of ones; it and its `.T` multiply vectors."""
    shape = len(offsets) - 1, point_count
    if not is_torch_tensor(offsets):
        return csr_matrix((np.ones(len(connectivity)), connectivity, offsets), shape)
    cell_indices = get_namespace(offsets).repeat_interleave(offsets.diff())
    return _IncidenceMatrix(cell_indices, connectivity, shape)


@dataclass(frozen=True)
class _GatherMatrix:
    columns: Tensor
    weights: Tensor

    def __matmul__(self, values: Tensor) -> Tensor:
        return get_namespace(values).nn.functional.embedding_bag(
            self.columns,
            values.contiguous(),
            mode="sum",
            per_sample_weights=self.weights.to(values.dtype),
        )


@dataclass(frozen=True)
class _IncidenceMatrix:
    rows: Tensor
    columns: Tensor
    shape: tuple[int, int]

    @property
    def T(self) -> _IncidenceMatrix:  # noqa: N802
        return _IncidenceMatrix(self.columns, self.rows, (self.shape[1], self.shape[0]))

    def __matmul__(self, vector: Tensor) -> Tensor:
        entries = vector.index_select(0, self.columns)
        return vector.new_zeros(self.shape[0]).index_add_(0, self.rows, entries)
