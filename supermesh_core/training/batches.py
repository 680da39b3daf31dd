"""Batches of examples, padded to fixed shapes in one preallocated buffer.

A CUDA graph replays the same kernels on the same addresses, so every step must see the same
shapes. Each example is padded and packed into one vector beforehand; a step only copies vectors.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix

from supermesh_core.mesh.cells import Array
from supermesh_core.networks.torch_backend import SparseMatrix
from supermesh_core.training.examples import Example


class Batch(NamedTuple):
    """Several examples as one, whose mesh is the disjoint union of their padded meshes.

    Attributes
    ----------
    cases
        Shape (all coarse nodes, examples): 1 at each example's nodes, and 0 at padding.
    fine_weights
        Shape (examples, fine nodes, 1): 1 over the example's node count, and 0 at padding.
    """

    example: Example
    cases: torch.Tensor
    fine_weights: torch.Tensor


class BatchBuffer:
    """Holds `batch_size` examples, each padded to the largest shapes among `examples`."""

    def __init__(self, examples: Iterable[Example], batch_size: int) -> None:
        examples = iter(examples)
        self._template = next(examples)
        self._shapes = _list_shapes(self._template)
        for example in examples:
            self._shapes = list(map(np.maximum, self._shapes, _list_shapes(example)))
        self._template_items, self._device = (
            _list_items(self._template),
            self._template.values.device,
        )

        # An example's column indices and row starts are offset by those of the examples before it.
        offsets = []
        for item, shape in zip(self._template_items, self._shapes, strict=True):
            if isinstance(item, SparseMatrix):
                row_count, column_count, entry_count = shape
                for height, width in ((row_count, column_count), (column_count, row_count)):
                    offsets += [(width, entry_count), (entry_count, height), (0, entry_count)]
            else:
                offsets.append((0, shape.prod()))
        strides, lengths = np.array(offsets).T
        self._lengths = lengths.tolist()
        self._offsets = torch.as_tensor(
            np.outer(range(batch_size), strides.repeat(lengths)), dtype=torch.int32
        ).to(self._device)
        self._buffer = torch.zeros_like(self._offsets)
        self._identity = torch.eye(batch_size, device=self._device)
        self._previous_items: list[Any] = [None] * len(self._shapes)
        self._segments = [np.zeros(0, np.int32)] * len(self._shapes)

    def pack_example(self, example: Example) -> torch.Tensor:
        """Return the padded example as one int32 vector, which holds floats by their bits."""
        items = _list_items(example)
        # Consecutive examples of a run share their coarse inputs, which are most of the data.
        for index, (item, shape) in enumerate(zip(items, self._shapes, strict=True)):
            if item is not self._previous_items[index]:
                self._segments[index] = _pad_item(item, shape, is_mask=index < 2)
        self._previous_items = items
        return torch.as_tensor(np.concatenate(self._segments), device=self._device)

    def load_examples(self, packed_examples: Iterable[torch.Tensor]) -> None:
        for row, vector in zip(self._buffer, packed_examples, strict=True):
            row.copy_(vector)

    def unpack_batch(self) -> Batch:
        """Return the loaded examples, without synchronising with the host."""
        batch_size = len(self._buffer)
        segments = (
            segment.flatten() for segment in (self._buffer + self._offsets).split(self._lengths, 1)
        )
        items: list[Any] = [
            _unpack_matrix(segments)
            if isinstance(item, SparseMatrix)
            else next(segments).view(torch.float32).view(-1, *item.shape[1:])
            for item in self._template_items
        ]
        coarse_mask, fine_weights, values, truth, error_weights, *inputs = items
        coarse, fine = self._template.coarse_inputs, self._template.fine_inputs
        example = Example(
            type(coarse)(*inputs[: len(coarse)]),
            type(fine)(*inputs[len(coarse) :]),
            values,
            truth,
            error_weights.unflatten(0, (batch_size, -1)),
        )
        cases = (coarse_mask.view(batch_size, -1, 1) * self._identity[:, None]).flatten(0, 1)
        return Batch(example, cases, fine_weights.view(batch_size, -1, 1))


def _list_items(example: Example) -> list[Any]:
    """Return the two masks of `Batch`, then the example's tensors and sparse matrices."""
    values, truth = example.values, example.truth
    masks = torch.ones(len(values)), torch.full((len(truth),), 1 / len(truth))
    inputs = *example.coarse_inputs, *example.fine_inputs
    return [*masks, values, truth, example.error_weights, *inputs]


def _list_shapes(example: Example) -> list[Array]:
    """Return each item's shape; for a sparse matrix, also its entry count."""
    return [
        np.array([*item.shape, len(item.entries)] if isinstance(item, SparseMatrix) else item.shape)
        for item in _list_items(example)
    ]


def _pad_item(item: torch.Tensor | SparseMatrix, shape: Array, is_mask: bool) -> Array:
    """Return the item's segment of the packed vector; for a matrix, also its transpose's."""
    if isinstance(item, SparseMatrix):
        matrix, (row_count, column_count, entry_count) = item.to_scipy(), shape
        arrays = _pad_matrix(matrix, row_count, entry_count)
        arrays += _pad_matrix(matrix.T.tocsr(), column_count, entry_count)
        return np.concatenate([array.view(np.int32) for array in arrays])
    # Networks divide by some inputs, so their padding repeats the last row.
    array = item.cpu().numpy().take(np.arange(shape[0]), axis=0, mode="clip")
    if is_mask:
        array[len(item) :] = 0
    return array.ravel().view(np.int32)


def _pad_matrix(matrix: csr_matrix, row_count: int, entry_count: int) -> list[Array]:
    """Return the columns, row starts and entries, with empty rows and zero entries added.

    The zeros are spread over all rows, because a GPU thread sums each row sequentially.
    """
    bounds = np.pad(matrix.indptr, (0, row_count - matrix.shape[0]), "edge")
    shifts = np.arange(row_count) * (entry_count - matrix.nnz) // row_count
    indices = np.arange(matrix.nnz) + shifts.repeat(np.diff(bounds))
    columns, entries = np.zeros(entry_count, np.int32), np.zeros(entry_count, np.float32)
    columns[indices], entries[indices] = matrix.indices, matrix.data
    return [columns, (bounds[:-1] + shifts).astype(np.int32), entries]


def _unpack_matrix(segments: Iterator[torch.Tensor]) -> SparseMatrix:
    arrays, transposed = (
        (next(segments), next(segments), next(segments).view(torch.float32)) for _ in range(2)
    )
    matrix = SparseMatrix(*arrays, column_count=len(transposed[1]))
    matrix.transposed = SparseMatrix(*transposed, column_count=len(arrays[1]))
    return matrix
