"""The GPU's prediction code against numpy's: on torch's CPU, and on CUDA if present. No VTK."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from array_meshes import build_random_model, build_simplex_mesh

from supermesh_core.errors import SuperMeshError
from supermesh_core.mesh.device import MIN_GPU_NODE_COUNT, resolve_device
from supermesh_core.mesh.knn_upsampler import KnnUpsampler
from supermesh_core.mesh.neighbours import SearchTree, query_tree
from supermesh_core.mesh.pair import Chunking, MeshPair
from supermesh_core.mesh.upsampler import Upsampler
from supermesh_core.predictors.cell_values import CellValuePipeline
from supermesh_core.predictors.constraints import compute_von_mises
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.pipeline import PredictionPipeline

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
MAGNITUDE = Field("von_mises", "point", 1, non_negative=True)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return torch.device(request.param)


def build_pairs(device, dimension=2, association="point", body_count=1, **options):
    """Return the same mesh pair on numpy and on `device`."""
    coarse = build_simplex_mesh(dimension, 6 if dimension == 2 else 3, 0, body_count)
    fine = build_simplex_mesh(dimension, 15 if dimension == 2 else 7, 1, body_count)
    axes = tuple(range(dimension))
    return [MeshPair(coarse, fine, association, axes, device=d, **options) for d in ("cpu", device)]


def compute_waves(points, component_count):
    """Return smooth values that vanish at x = 0."""
    return points[:, :1] * np.sin(3 * points[:, 1:2] + np.arange(component_count))


def assert_same_prediction(pipelines, coarse):
    expected, actual = (pipeline.predict_fields(coarse) for pipeline in pipelines)
    assert actual.predictor_names == expected.predictor_names
    arrays = zip(actual.values + actual.bands, expected.values + expected.bands, strict=True)
    for actual_array, expected_array in arrays:
        assert (type(actual_array), actual_array.dtype) == (np.ndarray, np.float64)
        np.testing.assert_allclose(actual_array, expected_array, atol=2e-5, rtol=1e-4)
    return actual


@pytest.mark.parametrize(("count", "dimension"), [(1, 2), (3, 1), (17, 2), (1001, 2), (4000, 3)])
@pytest.mark.parametrize("grading", [1, 8])
def test_search_equals_brute_force(device, count, dimension, grading):
    random = np.random.default_rng(count)
    sources = random.random((count, dimension)) ** grading
    targets = random.random((dimension, 300)).T ** grading * 1.2 - 0.01  # column-major
    tree, expected = SearchTree(sources), np.linalg.norm(targets[:, None] - sources, axis=2)
    device_targets = torch.tensor(targets.T, device=device).T
    neighbours = Upsampler.from_search(tree, device_targets, 3, 0.02).neighbours.cpu().numpy()
    np.testing.assert_allclose(
        np.take_along_axis(expected, neighbours, 1), np.sort(expected)[:, :3], rtol=1e-12
    )
    distances = query_tree(tree, device_targets, 1, search_radius=0.02)[0].cpu().numpy()[:, 0]
    np.testing.assert_allclose(distances, np.where(expected < 0.02, expected, np.inf).min(1))
    assert query_tree(tree, device_targets[:0], 1)[1].shape == (0, 1)


def test_upsampling_breaks_ties_like_numpy(device):
    meshes, values = (build_simplex_mesh(2, 8), build_simplex_mesh(2, 32)), np.arange(81.0)[:, None]
    expected, actual = (MeshPair(*meshes, "point", (0, 1), device=d) for d in ("cpu", device))
    np.testing.assert_allclose(actual.upsample_values(values), expected.upsample_values(values))
    np.testing.assert_array_equal(actual.nearest_indices, expected.nearest_indices)


def test_unused_fine_points_are_omitted(device):
    fine = build_simplex_mesh(2, 9)
    fine = replace(fine, points=np.vstack([fine.points, [0.5, 0.5, 0]]))
    pair = MeshPair(build_simplex_mesh(2, 3), fine, "point", (0, 1), device=device)
    np.testing.assert_array_equal(pair.fine.source_indices, np.arange(100))


@pytest.mark.parametrize("association", ["point", "cell"])
@pytest.mark.parametrize(("dimension", "body_count"), [(2, 1), (3, 1), (2, 2)])
def test_default_network_and_constraints_equal_numpy(device, association, dimension, body_count):
    pairs = build_pairs(device, dimension, association, body_count)
    fields = [
        Field("stress", association, 6),
        replace(MAGNITUDE, association=association),
        Field("displacement", association, 3, has_zero_boundary=True),
        Field("temperature", association, 1, centred=True),
    ]
    model = build_random_model("default", fields, pairs[0].coarse.frame.axes)
    model = replace(model, interpolated=("temperature",))
    points = pairs[0].coarse.positions.T - pairs[0].coarse.positions.min(1)
    stress = compute_waves(points, 6)
    coarse = [stress, compute_von_mises(stress), stress[:, :3], 300 + stress[:, :1]]
    prediction = assert_same_prediction([PredictionPipeline(model, p) for p in pairs], coarse)
    stress, von_mises, displacement, _ = prediction.values
    np.testing.assert_allclose(compute_von_mises(stress), von_mises, atol=1e-9)
    if association == "point":
        np.testing.assert_array_equal(~displacement.any(1), pairs[0].fine.mesh.points[:, 0] == 0)


@pytest.mark.parametrize(("name", "dimension"), [("general", 2), ("general", 3), ("mgn", 2)])
def test_other_networks_equal_numpy(device, name, dimension):
    pairs = build_pairs(device, dimension)
    model = build_random_model(name, [MAGNITUDE], pairs[0].coarse.frame.axes)
    coarse = [1 + compute_waves(pairs[0].coarse.mesh.points, 1)]
    assert_same_prediction([PredictionPipeline(model, pair) for pair in pairs], coarse)


def test_cell_values_equal_numpy(device):
    pairs = build_pairs(device, fine_association="cell")
    model = build_random_model("general", [MAGNITUDE], (0, 1))
    coarse = [1 + np.random.default_rng(0).random((len(pairs[0].coarse.mesh.cells), 1))]
    assert_same_prediction([CellValuePipeline(model, pair) for pair in pairs], coarse)


def test_uncached_chunks_equal_numpy(device):
    expected_pair, _ = build_pairs(device)
    _, pair = build_pairs(device, chunking=Chunking(chunk_size=37, max_cached_nodes=0))
    model = build_random_model("default", [MAGNITUDE], (0, 1))
    pipelines = [PredictionPipeline(model, each) for each in (expected_pair, pair)]
    assert pair.is_large
    assert_same_prediction(pipelines, [compute_waves(pair.coarse.mesh.points, 1) ** 2])


def test_knn_upsampler_returns_values_and_gradients_on_the_device(device):
    upsampler = KnnUpsampler([[0.0], [3.0]], torch.tensor([[1.0]], device=device), k=2)
    values = torch.tensor([10.0, 20.0], device=device, requires_grad=True)
    result = upsampler(values)
    result.sum().backward()
    assert (result.device, result.item()) == (values.device, pytest.approx(12))
    assert values.grad.tolist() == pytest.approx([0.8, 0.2])
    assert upsampler(np.array([10.0, 20.0])) == pytest.approx([12])


def test_auto_selects_an_available_gpu_for_large_meshes():
    expected = torch.device("cuda") if torch.cuda.is_available() else None
    assert resolve_device("auto", MIN_GPU_NODE_COUNT) == expected
    with pytest.raises(SuperMeshError, match="one of auto, cpu, cuda, not 'gpu'"):
        resolve_device("gpu", 1)


def test_registry_and_auto_device_do_not_import_torch():
    code = (
        "import sys, supermesh_core.predictors.model_file, supermesh_core.mesh.device as d;"
        "assert d.resolve_device('auto', d.MIN_GPU_NODE_COUNT - 1) is None;"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
