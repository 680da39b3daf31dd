"""The contract that every `Predictor` meets, and their composition in the pipeline."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from array_meshes import build_random_model, build_simplex_mesh

from supermesh_core.mesh.cells import Cells
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.pair import Chunking, MeshPair
from supermesh_core.mesh.upsampler import Upsampler
from supermesh_core.networks import band
from supermesh_core.networks.backend import Backend
from supermesh_core.networks.protocol import CORRECTION_SIZE
from supermesh_core.predictors.constraints import PEAK_CORRECTION
from supermesh_core.predictors.fields import Field, Scaling, split_fields
from supermesh_core.predictors.knn import KnnPredictor
from supermesh_core.predictors.network import NetworkInputs, NetworkPredictor
from supermesh_core.predictors.pipeline import PredictionPipeline
from supermesh_core.predictors.regression import (
    Kernel,
    Regression,
    RegressionPredictor,
    Regressions,
)

FIELDS = (Field("speed", "point", 1, non_negative=True), Field("flux", "point", 2))
MESHES = build_simplex_mesh(2, 5, seed=0), build_simplex_mesh(2, 12, seed=1)


def build_pair(meshes=MESHES, **options):
    return MeshPair(*meshes, "point", (0, 1), **options)


def compute_fields(nodes, phase):
    """Return values that span a linear space of dimension 3 as `phase` varies."""
    x, y = nodes.positions[:, :, None]
    return {"speed": 2 + np.sin(3 * x + phase) * y, "flux": np.cos(2 * y + phase + np.arange(2))}


def build_regressions(field_names):
    pair, by_field = build_pair(), {}
    for name in field_names:
        coarse, fine = (
            np.array([compute_fields(nodes, phase)[name].ravel() for phase in range(3)])
            for nodes in (pair.coarse, pair.fine)
        )
        by_field[name] = Regression(Kernel(1, 0, 0, 1e-12), 1e-3, coarse, fine, abs(fine[0]))
    return Regressions(by_field, pair.coarse.positions.T, pair.fine.positions.T)


def build_network_predictor(name, pair):
    model = build_random_model(name, FIELDS[:1] if name == "general" else FIELDS, (0, 1))
    inputs = NetworkInputs(model.config, model.signature, pair)
    weights = model.weights | {CORRECTION_SIZE: model.weights[CORRECTION_SIZE] / 10}
    return NetworkPredictor(model.fields, weights, inputs)


@pytest.fixture(params=["knn", "regression", "default", "general", "mgn"])
def build_predictor(request):
    return {
        "knn": lambda pair: KnnPredictor(["speed", "flux"], pair),
        "regression": lambda pair: RegressionPredictor(build_regressions(["speed", "flux"]), pair),
    }.get(request.param, lambda pair: build_network_predictor(request.param, pair))


def stack_estimates(estimates):
    return np.hstack([a for estimate in estimates.values() for a in estimate[:2] if a is not None])


def renumber_mesh(mesh, order):
    triangles = np.argsort(order)[mesh.cells.table]
    return Mesh.from_polygons(mesh.points[order], Cells.from_table(triangles))


def test_predictor_returns_finite_values_and_a_non_negative_band(build_predictor):
    pair = build_pair()
    predictor, truth = build_predictor(pair), compute_fields(pair.fine, 0.4)
    estimates = predictor.predict_fields(compute_fields(pair.coarse, 0.4))
    assert predictor.name in ("network", "regression", "interpolation")
    assert "speed" in estimates
    for name, (values, widths, _) in estimates.items():
        assert values.shape == truth[name].shape
        assert np.abs(values - truth[name]).mean() < 0.06
        assert widths is None or (widths.shape == values.shape and widths.min() >= 0)


def test_predictor_shares_no_memory_with_its_input_or_cache(build_predictor):
    pair = build_pair()
    predictor, coarse = build_predictor(pair), compute_fields(pair.coarse, 0.4)
    for values in coarse.values():
        values.flags.writeable = False
    estimates = predictor.predict_fields(coarse)
    expected = stack_estimates(estimates)
    for array in (a for estimate in estimates.values() for a in estimate[:2] if a is not None):
        array.fill(np.nan)
    np.testing.assert_array_equal(stack_estimates(predictor.predict_fields(coarse)), expected)


def test_predictor_is_independent_of_numbering_and_chunking(build_predictor):
    orders = [np.random.default_rng(0).permutation(len(mesh.points)) for mesh in MESHES]
    renumbered = build_pair(map(renumber_mesh, MESHES, orders), chunking=Chunking(37, 0))
    expected, actual = (
        stack_estimates(build_predictor(pair).predict_fields(compute_fields(pair.coarse, 0.4)))
        for pair in (build_pair(), renumbered)
    )
    np.testing.assert_allclose(actual, expected[orders[1]], atol=2e-5)


def test_predictor_gives_each_thread_its_result(build_predictor):
    inputs = [compute_fields(build_pair().coarse, phase) for phase in np.linspace(0, 2, 12)]
    expected = map(build_predictor(build_pair()).predict_fields, inputs)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(build_predictor(build_pair()).predict_fields, inputs))
    np.testing.assert_array_equal(*(list(map(stack_estimates, x)) for x in (actual, expected)))


def test_regression_is_exact_in_its_span_and_declines_elsewhere():
    pair, regressions = build_pair(), build_regressions(["speed", "flux"])
    coarse = compute_fields(pair.coarse, 0.4)
    coarse["flux"] = coarse["flux"] ** 3
    estimates = RegressionPredictor(regressions, pair).predict_fields(coarse)
    assert list(estimates) == ["speed"]
    expected = compute_fields(pair.fine, 0.4)["speed"]
    np.testing.assert_allclose(estimates["speed"].values, expected, atol=1e-6)
    other_pair = build_pair((MESHES[0], build_simplex_mesh(2, 12, seed=2)))
    assert RegressionPredictor(regressions, other_pair).predict_fields(coarse) == {}


def test_pipeline_takes_the_first_predictor_that_answers_and_names_it():
    pair, model = build_pair(), build_random_model("default", FIELDS, (0, 1))
    coarse = list(compute_fields(pair.coarse, 0.4).values())
    network = PredictionPipeline(model, pair).predict_fields(coarse)
    assert network.predictor_names == ["network", "network"]

    model = replace(model, regressions=build_regressions(["speed"]), interpolated=("speed", "flux"))
    pipeline = PredictionPipeline(model, pair)
    mixed = pipeline.predict_fields(coarse)
    assert mixed.predictor_names == ["regression", "interpolation"]
    assert model.weights[PEAK_CORRECTION][0, 1] > 0  # which a regression does not need
    np.testing.assert_allclose(mixed.values[0], compute_fields(pair.fine, 0.4)["speed"], atol=1e-5)
    np.testing.assert_allclose(mixed.values[1], pair.upsample_values(coarse[1]))
    np.testing.assert_array_equal(mixed.bands[1], network.bands[1])
    outside_span = pipeline.predict_fields([coarse[0] ** 3, coarse[1]])
    assert outside_span.predictor_names == ["interpolation", "interpolation"]


@pytest.mark.parametrize("name", ["default", "general", "mgn"])
def test_band_inputs_reproduce_the_band(name):
    pair, rows = build_pair(chunking=Chunking(37, 1000)), np.array([0, 36, 37, 168])
    model = build_random_model(name, FIELDS[:1], (0, 1))
    predictor = PredictionPipeline(model, pair).network_predictor
    output = predictor.run_network(compute_fields(pair.coarse, 0)["speed"], rows)
    log_widths = band.compute_log_width(Backend(), model.weights, [output.band_inputs])
    expected = np.exp(log_widths) * output.band_units * model.weights[band.SCALE]
    np.testing.assert_allclose(output.band[rows], expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["default", "general", "mgn"])
def test_neighbours_are_searched_once(name, monkeypatch):
    pair, calls, search = build_pair(), [], Upsampler.from_search
    values = compute_fields(pair.coarse, 0)["speed"]
    expected = build_pair().upsample_values(values)
    monkeypatch.setattr(Upsampler, "from_search", lambda *a: calls.append(a) or search(*a))
    PredictionPipeline(build_random_model(name, FIELDS[:1], (0, 1)), pair).predict_fields([values])
    np.testing.assert_allclose(pair.upsample_values(values), expected)
    assert (len(pair.nearest_indices), len(calls)) == (len(pair.fine), 1)


def test_scaling_is_invertible_and_keeps_constant_fields():
    fields = [Field("pressure", "point", 1, centred=True), Field("gravity", "point", 2)]
    values = [np.array([[1.0], [5.0]]), np.array([[0, -9.8], [0, -9.8]])]
    scaling = Scaling.from_values(fields, values)
    scaled = scaling.scale_values(values)
    np.testing.assert_array_equal(scaled, [[-1, 0, 0], [1, 0, 0]])
    assert [array.shape for array in split_fields(fields, scaled)] == [(2, 1), (2, 2)]
    np.testing.assert_array_equal(np.hstack(scaling.unscale_values(scaled)), np.hstack(values))


@pytest.mark.parametrize("name", ["default", "general"])
@pytest.mark.parametrize("dimension", [2, 3])
def test_geometric_inputs_of_a_body_ignore_a_touching_body(name, dimension):
    def build_inputs(body_count):
        coarse, fine = (build_simplex_mesh(dimension, n, n, body_count, gap=0) for n in (3, 7))
        pair = MeshPair(coarse, fine, "point", tuple(range(dimension)))
        model = build_random_model(name, FIELDS[:1], pair.coarse.frame.axes)
        inputs = NetworkInputs(model.config, model.signature, pair)
        (fine_features,) = inputs.map_fine_inputs(lambda _, chunk: chunk[0])
        boundary_features = inputs.get_coarse_inputs()[0][:, : dimension + 5]
        narrowness = pair.coarse.body_boundary.compute_narrowness()
        return fine_features[: 8**dimension], boundary_features[: 4**dimension], narrowness

    for actual, expected in zip(build_inputs(2), build_inputs(1), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
