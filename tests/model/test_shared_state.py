import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import pyvista as pv
from shapes import build_run, get_sample_path
from vtkmodules.util.numpy_support import vtk_to_numpy

from supermesh_core import load_model
from supermesh_core.errors import MeshError, OutOfRangeError
from supermesh_core.grids import refinement
from supermesh_core.model import meshes


@pytest.mark.parametrize("is_trained", [False, True])
def test_threads_that_share_a_model_get_their_own_results(model_file, is_trained):
    model = load_model(model_file if is_trained else "interpolation")
    grids = [build_run(0.2 + 0.3 * seed, "coarse", seed) for seed in range(3)]
    expected = [model.predict(grid) for grid in grids]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda index: model.predict(grids[index % 3].copy()), range(24)))
    assert all(result == expected[index % 3] for index, result in enumerate(results))


def test_overwriting_a_result_or_an_input_changes_no_later_result(model_file):
    model, coarse = load_model(model_file), build_run(0.5, "coarse", 1)
    first_input = coarse.copy()
    first = model.predict(first_input)
    expected = first.copy()
    for grid in (first, first_input):
        vtk_to_numpy(grid.GetCells().GetConnectivityArray())[:] = 0
        for values in (grid.points, *grid.point_data.values(), *grid.cell_data.values()):
            np.asarray(values)[:] = 1
    assert model.predict(coarse) == expected


def test_model_can_be_pickled_after_a_prediction(model_file):
    model, coarse = load_model(model_file), build_run(0.5, "coarse", 1)
    expected = model.predict(coarse)
    assert pickle.loads(pickle.dumps(model)).predict(coarse) == expected


def test_refinement_out_of_range_is_refused_before_refining(monkeypatch):
    monkeypatch.delattr(meshes, "refine_mesh")
    with pytest.raises(OutOfRangeError, match=r"10\.0 times finer"):
        load_model("bracket").predict(pv.read(get_sample_path("bracket")), refinement=10)


def test_memory_estimate_counts_the_arrays(monkeypatch):
    monkeypatch.setattr(refinement, "get_memory_limit", lambda: 50e6)
    model, grid = load_model("interpolation"), build_run(0.5, "coarse")
    assert model.predict(grid, refinement=12).n_cells == 144 * grid.n_cells
    grid["history"] = np.random.default_rng(0).random((grid.n_points, 1000))
    with pytest.raises(MeshError, match="memory"):
        model.predict(grid, refinement=12)
