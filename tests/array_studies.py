"""Small studies as arrays, for training tests that need neither files nor VTK."""

from functools import cache

import numpy as np
from scipy.spatial import Delaunay

from supermesh_core.mesh.cells import Cells
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.networks.protocol import CORRECTION_SIZE, NetworkConfig, Signature
from supermesh_core.networks.registry import build_network
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.predictors.pipeline import PredictionPipeline
from supermesh_core.training.cache import MeshPairCache
from supermesh_core.training.dataset import Pair, Run, TrainingData
from supermesh_core.training.examples import ExampleBuilder, SamplingLimits

DEFAULT_LIMITS = SamplingLimits()


@cache
def build_square(side_count, seed=0):
    """Return the unit square in triangles, with its interior points moved at random."""
    points = np.indices((side_count, side_count)).reshape(2, -1).T / (side_count - 1)
    shifts = np.random.default_rng(seed).uniform(-0.15, 0.15, points.shape) / side_count
    points += ((points > 0) & (points < 1)).all(1, keepdims=True) * shifts
    triangles = Cells.from_table(Delaunay(points).simplices)
    return Mesh.from_polygons(np.pad(points, ((0, 0), (0, 1))), triangles)


def build_wave_run(mesh, phase, gain=1.0):
    x, y = mesh.points[:, :2].T
    return Run(mesh, {"u": gain * (1.1 + np.sin(3 * x + phase) * np.cos(2 * y))[:, None]})


def build_wave_pair(phase, seed, side_counts=(6, 13)):
    """Return a pair whose coarse values are 30% too low."""
    coarse, fine = (build_square(count, seed) for count in side_counts)
    runs = build_wave_run(coarse, phase, 0.7), build_wave_run(fine, phase)
    return Pair.from_runs(f"run{seed}", *runs)


def build_wave_data(pair_count=5, unpaired_count=0, is_refinable=False):
    """Return pairs that each have their own meshes."""
    pairs = [build_wave_pair(index / pair_count, index) for index in range(pair_count)]
    unpaired = {
        f"unpaired{index}": build_wave_pair(0.1 + 0.2 * index, 100 + index).get_coarse
        for index in range(unpaired_count)
    }

    def refine_pair(pair):
        seed = int(pair.name.removeprefix("run"))
        return build_wave_pair(seed / pair_count, seed, (6, 11))

    return TrainingData(
        {"u": "point"},
        pairs,
        unpaired,
        lambda _: build_square(11),
        refine_pair if is_refinable else None,
    )


def measure_test_error(model):
    """Return the relative L2 error on a pair that is in no study. Interpolation leaves over 0.7."""
    pair = build_wave_pair(0.45, 99)
    meshes = MeshPair(pair.coarse.mesh, pair.fine.mesh, "point", (0, 1))
    pipeline = PredictionPipeline(model.groups[0], meshes)
    (predicted,) = pipeline.predict_fields([pair.coarse.values["u"]]).values
    return compute_relative_error(predicted, pair.fine.values["u"])


def flatten_weights(model, with_band=True):
    items = (item for group in model.groups for item in sorted(group.weights.items()))
    return np.concatenate(
        [array.ravel() for name, array in items if with_band or not name.startswith("band.")]
    )


def build_random_network(name, device="cpu"):
    """Return a network for one 2D point scalar, and weights of which none is zero."""
    network = build_network(NetworkConfig(name), Signature(2, 1, True), device)
    generator, to_tensor = np.random.default_rng(0), network.backend.to_tensor
    weights = {
        name: to_tensor(array + generator.normal(0, 0.05, array.shape)).requires_grad_()
        for name, array in network.initialize_weights(0).items()
    }
    return network, weights | {CORRECTION_SIZE: to_tensor(np.ones(1))}


def create_builder(network, limits=DEFAULT_LIMITS, field=None):
    fields = [field or Field("u", "point", 1)]
    return ExampleBuilder(network, fields, MeshPairCache("point", (0, 1), 0), limits, seed=0)
