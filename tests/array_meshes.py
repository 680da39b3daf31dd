"""Meshes and untrained models built from plain arrays, for tests that must not import VTK."""

from itertools import combinations, permutations

import numpy as np

from supermesh_core.mesh.cells import Cells
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.networks import band
from supermesh_core.networks.protocol import CORRECTION_SIZE, NetworkConfig
from supermesh_core.networks.registry import build_network
from supermesh_core.predictors.constraints import PEAK_CORRECTION
from supermesh_core.predictors.network import build_signature
from supermesh_core.predictors.range_check import InputRange
from supermesh_core.predictors.trained_model import FieldGroupModel


def build_simplex_mesh(dimension, cell_count, seed=None, body_count=1, gap=0.01):
    """Return unit squares or cubes `gap` apart. With a `seed`, interior points are perturbed."""
    shape = (cell_count + 1,) * dimension
    lattice = np.indices(shape).reshape(dimension, -1).T
    points = np.pad(lattice / cell_count, ((0, 0), (0, 3 - dimension)))
    if seed is not None:
        shifts = np.random.default_rng(seed).uniform(-0.15, 0.15, points.shape) / cell_count
        points += shifts * ((points > 0) & (points < 1))
    origins = np.flatnonzero((lattice < cell_count).all(1))
    strides = (cell_count + 1) ** np.arange(dimension)
    table = np.vstack([origins[:, None] + np.cumsum([0, *path]) for path in permutations(strides)])
    table = np.vstack([table + index * len(points) for index in range(body_count)])
    points = np.vstack(
        [points + np.array([(1 + gap) * index, 0, 0]) for index in range(body_count)]
    )
    corners = list(combinations(range(dimension + 1), dimension))
    facets = np.sort(table[:, corners], 2).reshape(-1, dimension)
    _, first, counts = np.unique(facets, axis=0, return_index=True, return_counts=True)
    boundary = first[counts == 1]
    return Mesh(
        points,
        Cells.from_table(table),
        dimension,
        Cells.from_table(facets[boundary]),
        boundary // len(corners),
    )


def build_random_model(network_name, fields, axes):
    """Return a model with random weights, a band and a peak correction, and no range limits."""
    config, signature = NetworkConfig(network_name), build_signature(fields, axes)
    network, random = build_network(config, signature), np.random.default_rng(0)
    weights = network.initialize_weights(0)
    weights |= band.initialize_weights(network.count_band_inputs(), signature.component_count, 0)
    weights = {name: array + random.normal(0, 0.03, array.shape) for name, array in weights.items()}
    weights[CORRECTION_SIZE] = weights[band.SCALE] = np.full(signature.component_count, 0.3)
    weights[PEAK_CORRECTION] = np.array([[1, 0.1 * field.is_magnitude] for field in fields])
    return FieldGroupModel(tuple(fields), axes, config, weights, InputRange({}, {}, {}))
