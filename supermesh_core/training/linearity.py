"""Whether a study's runs show that its problem is linear, so that a field's size is irrelevant."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.predictors.cell_values import average_at_points
from supermesh_core.predictors.descriptor import SIZE, InputDescriptor

_MAX_HOOKE_RESIDUAL = 0.01  # linear runs leave 0.003 or less, and plastic ones about 0.1
_MIN_STEP_RATIO, _MAX_STEP_EFFECT = 1.5, 1e-3
_MIN_CASE_RATIO, _MAX_CASE_EFFECT, _MAX_EXPLAINED_FRACTION = 3.0, 5e-3, 0.3
_MAX_EXPONENT_DIFFERENCE = 0.25


def obeys_hookes_law(nodes: Nodes, values: Sequence[Array]) -> bool:
    """Return whether a tensor among `values` is a linear function of a vector's gradient.

    The test is exact only at the points of linear simplices. Several bodies may be in contact.
    """
    mesh, axes = nodes.mesh, list(nodes.frame.axes)
    vectors = [array for array in values if array.shape[1] in (2, 3)]
    tensors = [array for array in values if array.shape[1] > 3]
    table = mesh.cells.table
    if not (vectors and tensors) or nodes.association != "point" or table is None:
        return False
    if not table.shape[1] - 1 == mesh.dimension == len(axes) or nodes.body_indices is not None:
        return False
    inverses = np.linalg.pinv((mesh.points[table[:, 1:]] - mesh.points[table[:, :1]])[..., axes])
    for vector, tensor in product(map(nodes.scatter_values, vectors), tensors):
        gradients = inverses @ (vector[table[:, 1:]] - vector[table[:, :1]])
        gradients = average_at_points(nodes, gradients.reshape(len(table), -1))
        residuals = tensor - gradients @ np.linalg.lstsq(gradients, tensor, rcond=None)[0]
        if np.linalg.norm(residuals) <= _MAX_HOOKE_RESIDUAL * np.linalg.norm(tensor):
            return True
    return False


def is_scale_invariant(descriptors: Sequence[InputDescriptor], gains: Sequence[Array]) -> bool:
    """Return whether the runs differ in size, and that changes nothing else about them.

    Load steps are compared within their case, and must agree closely. Otherwise the cases must
    span a factor of 3 in size, which must explain less than 30% of their other differences.

    Parameters
    ----------
    gains
        For each run and field, the spread of the fine values over that of the coarse ones.
    """
    names = [name for name in descriptors[0].measures if name.startswith(SIZE)]
    if not names or any(d.measures.keys() != descriptors[0].measures.keys() for d in descriptors):
        return False
    sizes = np.log([[descriptor.measures[name] for name in names] for descriptor in descriptors])
    patterns = np.array(
        [np.hstack([d.patterns[name.removeprefix(SIZE)] for name in names]) for d in descriptors]
    )
    cases = np.unique([descriptor.case for descriptor in descriptors], return_inverse=True)[1]
    has_steps = cases.max() + 1 < len(cases)
    groups = (cases[:, None] == cases) | (not has_steps)
    sizes, *outcomes = (
        array - groups @ array / groups.sum(1, keepdims=True)
        for array in (sizes, patterns, np.array(gains))
    )
    size = sizes.mean(1)
    if np.ptp(size) < np.log(_MIN_STEP_RATIO if has_steps else _MIN_CASE_RATIO):
        return False
    if np.abs(size @ sizes / (size @ size) - 1).max() > _MAX_EXPONENT_DIFFERENCE:
        return False  # such as a pressure that grows with the square of a velocity
    for outcome in outcomes:
        explained = np.square(size @ outcome).sum() / (size @ size)
        limit = len(size) * (_MAX_STEP_EFFECT if has_steps else _MAX_CASE_EFFECT) ** 2
        if explained > max(limit, (not has_steps) * _MAX_EXPLAINED_FRACTION * (outcome**2).sum()):
            return False
    return True
