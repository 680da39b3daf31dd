"""One result predicts the same in every format, numbering, partition, position and unit."""

from functools import cache

import meshio
import numpy as np
import pytest
import pyvista as pv
from format_writers import write_cgns, write_ensight
from scipy.spatial import KDTree
from shapes import build_box
from solver_writers import write_exodus, write_frd, write_openfoam

from supermesh_core import load_model
from supermesh_core.io.results import read_result

NAME = "mises"


def write_pieces(path, pieces):
    """A .pvd or .pvtu file that lists `pieces`."""
    for index, piece in enumerate(pieces):
        piece.save(path.with_name(f"{index}.vtu"))
    entries = [f'<DataSet timestep="1" part="{i}" file="{i}.vtu"/>' for i in range(len(pieces))]
    text = f"<VTKFile><Collection>{''.join(entries)}</Collection></VTKFile>"
    if path.suffix == ".pvtu":
        tag = "PPointData" if pieces[0].point_data else "PCellData"
        text = f"""<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid>
            <{tag}><PDataArray type="Float64" Name="{NAME}"/></{tag}>
            <PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>
            {"".join(f'<Piece Source="{index}.vtu"/>' for index in range(len(pieces)))}
            </PUnstructuredGrid></VTKFile>"""
    path.write_text(text)


def write_xdmf(path, grid):
    cells = [("tetra", grid.cells_dict[pv.CellType.TETRA])]
    cell_data = {name: [values] for name, values in grid.cell_data.items()}
    meshio.Mesh(grid.points, cells, dict(grid.point_data.items()), cell_data).write(path)


def name_pieces(pieces):
    return {f"zone{index}": piece for index, piece in enumerate(pieces)}


def join_pieces(pieces):
    """One grid, whose points on the interfaces are still duplicated."""
    return pv.merge(pieces, merge_points=False)


# Each takes the path, the whole grid and its pieces.
WRITERS = {
    "run.vtu": lambda path, grid, pieces: join_pieces(pieces).save(path),
    "run.vtk": lambda path, grid, pieces: join_pieces(pieces).save(path, binary=False),
    "run.vtkhdf": lambda path, grid, pieces: pv.PartitionedDataSet(pieces).save(path),
    "run.vtm": lambda path, grid, pieces: pv.MultiBlock(name_pieces(pieces)).save(path),
    "run.pvd": lambda path, grid, pieces: write_pieces(path, pieces),
    "run.pvtu": lambda path, grid, pieces: write_pieces(path, pieces),
    "run.xdmf": lambda path, grid, pieces: write_xdmf(path, join_pieces(pieces)),
    "run.case": lambda path, grid, pieces: write_ensight(path, {1: name_pieces(pieces)}, True),
    "run.cgns": lambda path, grid, pieces: write_cgns(path, {1: name_pieces(pieces)}),
    "run.e": lambda path, grid, pieces: write_exodus(path, grid),
    "run.frd": lambda path, grid, pieces: write_frd(path, grid, binary=True),
    "openfoam": lambda path, grid, pieces: write_openfoam(path, grid),
}
UNSUPPORTED = {("run.frd", "cell"), ("openfoam", "point")}
CASES = [(n, a) for n in WRITERS for a in ("point", "cell") if (n, a) not in UNSUPPORTED]


def get_positions(grid, association):
    return grid.points if association == "point" else grid.cell_centers().points


def build_result(association):
    grid = build_box("tetra", 4, seed=3)
    x, y, z = get_positions(grid, association).T
    getattr(grid, f"{association}_data")[NAME] = 2 + np.sin(3 * x + y) * np.cos(2 * z - y)
    return grid


def renumber_grid(grid, generator):
    point_order, cell_order = map(generator.permutation, (grid.n_points, grid.n_cells))
    cells = np.argsort(point_order)[grid.cells_dict[pv.CellType.TETRA][cell_order]]
    result = pv.UnstructuredGrid({pv.CellType.TETRA: cells}, grid.points[point_order])
    result.point_data.update({name: array[point_order] for name, array in grid.point_data.items()})
    result.cell_data.update({name: array[cell_order] for name, array in grid.cell_data.items()})
    return result


def partition_grid(grid, generator):
    heights = grid.cell_centers().points @ generator.normal(size=3)
    ranks = np.digitize(heights, np.quantile(heights, [1 / 3, 2 / 3]))
    options = {"pass_cell_ids": False, "pass_point_ids": False}
    return [grid.extract_cells(ranks == rank, **options) for rank in range(3)]


def predict_values(data, fine_mesh=None):
    return load_model("stress-3d").predict(data, fine_mesh, fields={"von_mises": NAME})


@cache
def predict_reference(association):
    return predict_values(build_result(association))


@pytest.mark.parametrize(("file_name", "association"), CASES)
def test_prediction_is_invariant(tmp_path, file_name, association):
    generator = np.random.default_rng(CASES.index((file_name, association)))
    length_scale, value_scale = 10 ** generator.uniform(-3, 3, 2)
    translation = generator.uniform(-3, 3, 3)
    grid = renumber_grid(build_result(association), generator)
    grid.points = (grid.points + translation) * length_scale
    grid[NAME] = grid[NAME] * value_scale
    WRITERS[file_name](tmp_path / file_name, grid, partition_grid(grid, generator))

    expected, fine_mesh = predict_reference(association), None
    if file_name == "openfoam":  # it has no vertex order, which selects the refinement's diagonals
        fine_points = (expected.points + translation) * length_scale
        fine_mesh = pv.UnstructuredGrid(expected.cells, expected.celltypes, fine_points)
    actual = predict_values(read_result(tmp_path / file_name), fine_mesh)
    positions = get_positions(actual, association) / length_scale - translation
    distances, indices = KDTree(get_positions(expected, association)).query(positions)
    assert actual.n_cells == expected.n_cells
    assert distances.max() < 1e-5
    np.testing.assert_allclose(actual[NAME] / value_scale, expected[NAME][indices], rtol=1e-4)
