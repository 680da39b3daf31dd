"""Meshes and studies with known answers."""

from pathlib import Path

import numpy as np
import pyvista as pv
from vtkmodules.vtkFiltersGeometry import vtkLinearToQuadraticCellsFilter

from supermesh_core.grids.conversion import extract_volume
from supermesh_core.grids.grid_mesh import GridMesh

SAMPLES = Path(__file__).resolve().parents[1] / "examples" / "samples"
FORMAT_1_DIRECTORY = Path(__file__).resolve().parent / "format_1"
CELL_TYPES = ("triangle", "quad", "tetra", "hexahedron", "wedge")
ALL_CELL_TYPES = (
    *(*CELL_TYPES, "line", "pyramid", "polygon", "polyhedron"),
    *("quadratic triangle", "quadratic tetra"),
)
GAPS = ("bodies", "bodies in 3D", "slit", "contact", "pin in a hole", "sheets")
_CUBE_FACES = [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)]


def get_sample_path(study, level="coarse"):
    return SAMPLES / study / level / "sample.vtu"


def build_box(cell_type, cells, seed=None):
    """The unit square or cube; with a seed, its inner points are displaced at random."""
    coordinates = np.linspace(0, 1, cells + 1)
    heights = coordinates if cell_type in ("tetra", "hexahedron") else [0.0]
    lattice = pv.StructuredGrid(*np.meshgrid(coordinates, coordinates, heights, indexing="ij"))
    grid = lattice.cast_to_unstructured_grid()
    if cell_type in ("triangle", "tetra", "wedge"):
        grid = grid.triangulate()
    if cell_type == "wedge":
        triangles, count = grid.cell_connectivity.reshape(-1, 3), grid.n_points
        wedges = [np.hstack([triangles, triangles + count]) + n * count for n in range(cells)]
        points = np.vstack([grid.points + np.array([0, 0, z]) for z in coordinates])
        grid = pv.UnstructuredGrid({pv.CellType.WEDGE: np.vstack(wedges)}, points)
    grid.points = np.array(grid.points, float)
    if seed is not None:
        inner = (grid.points > 0) & (grid.points < 1)
        grid.points += inner * np.random.default_rng(seed).uniform(-0.15, 0.15, inner.shape) / cells
    return grid


def build_box_of_type(cell_type, cells, seed=None):
    """Like `build_box`, for `ALL_CELL_TYPES`."""
    if cell_type in CELL_TYPES:
        return build_box(cell_type, cells, seed)
    if cell_type.startswith("quadratic"):
        return add_mid_edge_points(build_box(cell_type.split()[1], cells, seed))
    if cell_type == "line":
        return pv.UnstructuredGrid(
            {pv.CellType.LINE: np.arange(cells)[:, None] + [0, 1]},
            build_box("quad", cells, seed).points[: cells + 1],
        )
    if cell_type == "polygon":
        quads = build_box("quad", cells, seed)
        return pv.UnstructuredGrid(quads.cells, [pv.CellType.POLYGON] * quads.n_cells, quads.points)
    cubes = build_box("hexahedron", cells)  # sheared cell by cell, their faces would not be plane
    if seed is not None:
        cubes.points **= np.random.default_rng(seed).uniform(0.8, 1.2, 3)
    faces = cubes.cells_dict[pv.CellType.HEXAHEDRON][:, _CUBE_FACES]
    if cell_type == "pyramid":
        apexes = np.repeat(cubes.n_points + np.arange(cubes.n_cells), 6)
        table = np.column_stack([faces.reshape(-1, 4)[:, ::-1], apexes])
        return pv.UnstructuredGrid(
            {pv.CellType.PYRAMID: table}, np.vstack([cubes.points, get_node_positions(cubes)])
        )
    streams = np.insert(faces, 0, 4, axis=2).reshape(cubes.n_cells, -1)
    streams = np.column_stack([np.tile([31, 6], (cubes.n_cells, 1)), streams])
    return pv.UnstructuredGrid(
        streams.ravel(), [pv.CellType.POLYHEDRON] * cubes.n_cells, cubes.points
    )


def add_mid_edge_points(grid):
    quadratic = vtkLinearToQuadraticCellsFilter()
    quadratic.SetInputData(grid)
    quadratic.SetOutputPointsPrecision(quadratic.DOUBLE_PRECISION)
    quadratic.Update()
    return pv.wrap(quadratic.GetOutput())


def get_node_positions(grid, association="cell"):
    """The mean of each cell's points; or the points."""
    if association == "point":
        return np.array(grid.points)
    return np.array([grid.get_cell(n).points.mean(0) for n in range(grid.n_cells)])


def build_mesh_with_gap(shape, level):
    """A mesh with two sides, and a function that gives any grid's nodes their side: 0 or 1."""
    if shape == "pin in a hole":  # the clearance is less than the coarse facets deviate
        bodies = [build_disc(10 * level, 2 * level), build_disc(12 * level, 2 * level, 1.01, 2)]
    elif shape == "sheets":
        bodies = [
            build_disc(n * level, 2 * level).translate((0, 0, z)) for n, z in ((8, 0), (9, 0.02))
        ]
    else:
        cell_type = "tetra" if shape == "bodies in 3D" else "triangle"
        bodies = [
            build_box(cell_type, n * level, n) for n in (4, 3 if shape.startswith("bodies") else 4)
        ]
        bodies[1].points += [1 if shape in ("contact", "slit") else 1.01, 0, 0]
    if shape == "slit":
        bodies[1].points[:, 0] += 0.02 * (bodies[1].points[:, 1] - 0.25).clip(min=0)
    grid = bodies[0].merge(bodies[1], merge_points=shape == "slit")

    def compute_sides(grid, association):
        x, y, z = get_node_positions(grid).T
        cell_sides = {"pin in a hole": np.hypot(x, y) > 1.005, "sheets": z > 0.01}.get(
            shape, x > 1
        ) * 1.0
        if association == "cell":
            return cell_sides
        grid = grid.copy()
        grid.cell_data["side"] = cell_sides
        return grid.cell_data_to_point_data()["side"]

    return grid, compute_sides


def build_slab(cells):
    """The unit square as hexahedra, one cell thick."""
    spacing = (1 / cells, 1 / cells, 0.01)
    return pv.ImageData(
        dimensions=(cells + 1, cells + 1, 2), spacing=spacing
    ).cast_to_unstructured_grid()


def build_disc(sides, rings, inner=0, outer=1):
    surface = pv.Disc(inner=inner, outer=outer, r_res=rings, c_res=sides).clean().triangulate()
    return surface.cast_to_unstructured_grid()


def renumber_grid(grid, seed=0):
    """The grid with points and cells shuffled, and the old index of each point and cell."""
    random = np.random.default_rng(seed)
    points, cells = random.permutation(grid.n_points), random.permutation(grid.n_cells)
    table = np.argsort(points)[grid.cell_connectivity.reshape(grid.n_cells, -1)][cells]
    result = pv.UnstructuredGrid({grid.celltypes[0]: table}, grid.points[points])
    result.point_data.update({name: values[points] for name, values in grid.point_data.items()})
    result.cell_data.update({name: values[cells] for name, values in grid.cell_data.items()})
    return result, points, cells


def convert_to_mesh(grid):
    return GridMesh(extract_volume(grid, "test")).mesh


def evaluate_wave(positions, phase):
    return np.sin(3 * positions[:, 0] + phase) * np.cos(2 * positions[:, 1])


def build_run(phase, level, seed=None, cell_type="triangle"):
    """A point vector and a cell scalar, which the "solver" gets 30% too low on the coarse mesh."""
    coarse, fine = (6, 15) if cell_type in ("triangle", "quad") else (3, 7)
    grid = build_box(cell_type, coarse if level == "coarse" else fine, seed)
    gain = 0.7 if level == "coarse" else 1.0
    flow = [
        evaluate_wave(grid.points, phase),
        evaluate_wave(grid.points, phase + 1),
        np.zeros(grid.n_points),
    ]
    grid.point_data["flow"] = (gain * np.column_stack(flow)).astype(np.float32)
    grid.cell_data["heat"] = 300 + gain * evaluate_wave(grid.cell_centers().points, phase)
    return grid


def write_study(directory, pairs, unpaired=0, fixed_mesh=False, cell_type="triangle"):
    phases = [*np.linspace(0, 1, pairs), *np.linspace(0.1, 0.9, unpaired)]
    for index, phase in enumerate(phases):
        for level in ("coarse", "fine") if index < pairs else ("coarse",):
            (directory / level).mkdir(parents=True, exist_ok=True)
            grid = build_run(phase, level, 0 if fixed_mesh else index, cell_type)
            grid.save(directory / level / f"run{index}.vtu")
    return directory


def write_series(path, frames):
    """A .pvd file with its frames beside it, from grids by time."""
    entries = []
    for index, (time, grid) in enumerate(frames.items()):
        grid.save(path.with_name(f"{path.stem}_{index}.vtu"))
        entries.append(f'<DataSet timestep="{time}" part="0" file="{path.stem}_{index}.vtu"/>')
    path.write_text(
        f'<VTKFile type="Collection"><Collection>{"".join(entries)}</Collection></VTKFile>'
    )
    return path
