"""The backend's operations in torch, for training and for GPUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, issparse
from torch.nn import functional

from supermesh_core.errors import SuperMeshError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Sparse, Tensor, as_float32
from supermesh_core.networks.backend import Backend


class TorchBackend(Backend):
    """`device` is "cpu", "cuda", or "auto" for a GPU if there is one."""

    def __init__(self, device: str = "cpu") -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise SuperMeshError(f"The device must be auto, cpu or cuda, not {device!r}.")
        if device == "cuda" and not torch.cuda.is_available():
            raise SuperMeshError("The device 'cuda' is not available: torch finds no GPU.")
        is_on_gpu = device != "cpu" and torch.cuda.is_available()
        self.device = torch.device("cuda" if is_on_gpu else "cpu")

    def get_free_bytes(self) -> float:
        """Return the GPU's free memory; infinity on the CPU, which has its own limit."""
        return torch.cuda.mem_get_info()[0] if self.device.type == "cuda" else np.inf

    def to_tensor(self, array: Array) -> Tensor:
        return torch.tensor(as_float32(array), device=self.device)

    def move_to_device(self, inputs: Any) -> Any:
        if isinstance(inputs, tuple):
            return type(inputs)(*map(self.move_to_device, inputs))
        if issparse(inputs):
            return SparseMatrix.from_scipy(inputs, self.device)
        return torch.as_tensor(inputs, device=self.device)

    def to_numpy(self, tensor: Tensor) -> Array:
        return tensor.detach().cpu().numpy()

    def concatenate_columns(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(tensors), dim=1)

    def split_columns(self, x: Tensor, widths: Sequence[int]) -> Sequence[Tensor]:
        return x.split(list(widths), dim=-1)

    def multiply_matrices(self, tensors: Sequence[Tensor], matrix: Tensor) -> Tensor:
        return (self.concatenate_columns(tensors) if len(tensors) > 1 else tensors[0]) @ matrix

    def map_row_chunks(
        self, function: Callable[[slice], Tensor], count: int, width: int, /
    ) -> Tensor:
        return function(slice(None))

    def apply_stencil(self, stencil: Sparse, x: Tensor, rows: slice) -> Tensor:
        return (stencil @ x).reshape(len(x), -1)

    def compute_mean_squares(self, x: Tensor) -> Tensor:
        return (x * x).mean(0)

    def relu(self, x: Tensor) -> Tensor:
        return torch.relu_(x)

    def silu(self, x: Tensor) -> Tensor:
        return functional.silu(x)


@dataclass(eq=False)
class SparseMatrix:
    """A constant CSR matrix. torch's own product is slower, and transposes in every backward pass.

    `row_starts` has one item per row; the last row ends with `entries`.
    """

    columns: torch.Tensor
    row_starts: torch.Tensor
    entries: torch.Tensor
    column_count: int

    @classmethod
    def from_scipy(cls, matrix: csr_matrix, device: torch.device) -> SparseMatrix:
        arrays = matrix.indices, matrix.indptr[:-1], as_float32(matrix.data)
        columns, row_starts, entries = (torch.as_tensor(array, device=device) for array in arrays)
        return cls(columns, row_starts, entries, matrix.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_starts), self.column_count

    def to_scipy(self) -> csr_matrix:
        entries, columns, row_starts = (
            tensor.cpu().numpy() for tensor in (self.entries, self.columns, self.row_starts)
        )
        return csr_matrix((entries, columns, np.append(row_starts, len(entries))), self.shape)

    @cached_property
    def transposed(self) -> SparseMatrix:
        return self.from_scipy(self.to_scipy().T.tocsr(), self.entries.device)

    def __matmul__(self, x: torch.Tensor) -> torch.Tensor:
        return _SparseProduct.apply(self, x)


def _multiply_sparse(matrix: SparseMatrix, x: torch.Tensor) -> torch.Tensor:
    return functional.embedding_bag(
        matrix.columns,
        x.detach().float().contiguous(),
        matrix.row_starts,
        mode="sum",
        per_sample_weights=matrix.entries,
    )


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, x: torch.Tensor) -> torch.Tensor:
        context.matrix = matrix
        return _multiply_sparse(matrix, x)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, _multiply_sparse(context.matrix.transposed, gradients[0])
