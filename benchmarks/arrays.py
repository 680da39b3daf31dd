"""Studies and meshes as plain arrays, for benchmarks that must run without VTK.

    python benchmarks/arrays.py TRAINING_STUDY TEST_STUDY OUTPUT.pickle.xz

converts two studies for `benchmarks/gpu.py`. That needs VTK.
"""

import lzma
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.predictors.pipeline import PredictionPipeline
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.storage import write_atomically
from supermesh_core.training.dataset import Pair, Run, TrainingData

PLATE_PATH = Path(__file__).resolve().parent / "work/plate-angle.npz"
PLATE_PAIR_COUNT, PLATE_TEST_COUNT = 20, 100


def load_plate_study() -> tuple[TrainingData, list[Pair]]:
    """Return plate-angle with the paper's labels, and its test pairs."""
    if not PLATE_PATH.exists():
        _solve_plates()
    archive, runs = np.load(PLATE_PATH), []
    for level in ("coarse", "fine"):
        cells = Cells.from_table(archive[f"{level}/cells"])
        mesh = Mesh.from_polygons(archive[f"{level}/points"], cells)
        runs.append([Run(mesh, {"u": row[:, None]}) for row in archive[f"{level}/values"]])
    pairs = [
        Pair.from_runs(str(index), *pair) for index, pair in enumerate(zip(*runs, strict=True))
    ]
    data = TrainingData({"u": "point"}, pairs[:PLATE_PAIR_COUNT], {}, lambda _: mesh)
    return data, pairs[PLATE_PAIR_COUNT:]


def _solve_plates() -> None:
    from supermesh_core.datasets.case import Case
    from supermesh_core.datasets.plates import solve_angle

    cases = [Case(index, False, paper_labels=True) for index in range(PLATE_PAIR_COUNT)]
    cases += [Case(index, True, paper_labels=True) for index in range(PLATE_TEST_COUNT)]
    for case in cases:
        solve_angle(case)
    arrays = {}
    for level, (grid,) in cases[0].results.items():
        arrays[f"{level}/points"] = grid.points
        arrays[f"{level}/cells"] = grid.cell_connectivity.reshape(-1, 3)
        values = [case.results[level][0]["von_mises"] for case in cases]
        arrays[f"{level}/values"] = np.array(values, float)
    with write_atomically(PLATE_PATH) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)


def build_graded_square(point_count: int) -> tuple[Mesh, Array]:
    """Return irregular, randomly numbered triangles, graded 50:1 to a corner, and a point field."""
    side, generator = round(point_count**0.5), np.random.default_rng(point_count)
    lattice = np.indices((side, side)).reshape(2, -1).T.astype(float)
    lattice += ((lattice > 0) & (lattice < side - 1)) * generator.uniform(-0.2, 0.2, lattice.shape)
    indices, points = generator.permutation(side**2).astype(np.int32), np.zeros((side**2, 3))
    points[indices, :2] = np.expm1(np.log(50) * lattice / (side - 1)) / 49
    grid = indices.reshape(side, side)
    a, b, c, d = (x.ravel() for x in (grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]))
    cells = Cells.from_table(np.column_stack([a, b, c, a, c, d]).reshape(-1, 3))
    values = 2 + np.sin(6 * points[:, :1]) * np.cos(5 * points[:, 1:2])
    return Mesh.from_polygons(points, cells), values


def build_synthetic_study() -> tuple[TrainingData, list[Pair]]:
    """Return 20 training and 10 test pairs of a front that the coarse mesh smears."""

    def build_run(point_count: int, position: float, width: float) -> Run:
        mesh, _ = build_graded_square(point_count)
        return Run(mesh, {"u": np.tanh((mesh.points.sum(1, keepdims=True) - position) / width)})

    positions = np.random.default_rng(0).uniform(0.2, 0.6, 30)
    pairs = [
        Pair.from_runs(str(index), build_run(600 + index, x, 0.1), build_run(8000 + index, x, 0.05))
        for index, x in enumerate(positions)
    ]
    unpaired = {"unpaired": pairs[0].get_coarse}
    data = TrainingData({"u": "point"}, pairs[:20], unpaired, lambda _: pairs[0].fine.mesh)
    return data, pairs[20:]


def write_study(training_directory: Path, test_directory: Path, path: Path) -> None:
    """Store the runs, and the refined meshes that training would build from them with VTK."""
    from supermesh_core.study.loading import load_training_data
    from supermesh_core.study.study import open_study

    def copy_mesh(mesh: Mesh) -> Mesh:
        """Omit the cached properties."""
        return replace(mesh, cells=replace(mesh.cells), facets=replace(mesh.facets))

    def copy_run(run: Run) -> Run:
        return Run(copy_mesh(run.mesh), run.values)

    def copy_pairs(pairs: list[Pair]) -> dict[str, tuple[Run, Run]]:
        return {pair.name: (copy_run(pair.coarse), copy_run(pair.fine)) for pair in pairs}

    data, test_data = (
        load_training_data(open_study(directory)).data
        for directory in (training_directory, test_directory)
    )
    refine_pair = data.build_refined_pair
    content = (
        data.associations,
        copy_pairs(data.pairs),
        {pair.name: copy_run(refine_pair(pair).fine) for pair in data.pairs if refine_pair},
        {
            name: (copy_run(load_run()), copy_mesh(data.build_fine_mesh(load_run())))
            for name, load_run in data.unpaired.items()
        },
        copy_pairs(test_data.pairs),
    )
    path.write_bytes(lzma.compress(pickle.dumps(content), preset=0))


def read_study(path: Path) -> tuple[TrainingData, list[Pair]]:
    """Return the training data and the test pairs that `write_study` stored."""
    content = pickle.loads(lzma.decompress(path.read_bytes()))
    associations, runs, refined_runs, unpaired_runs, test_runs = content
    fine_meshes = {id(run): mesh for run, mesh in unpaired_runs.values()}

    def refine_pair(pair: Pair) -> Pair:
        return Pair.from_runs(pair.name, pair.coarse, refined_runs[pair.name])

    data = TrainingData(
        associations,
        [Pair.from_runs(name, *pair) for name, pair in runs.items()],
        {name: (lambda run=run: run) for name, (run, _) in unpaired_runs.items()},  # type: ignore[misc]
        lambda run: fine_meshes[id(run)],
        refine_pair if refined_runs else None,
    )
    return data, [Pair.from_runs(name, *pair) for name, pair in test_runs.items()]


def compute_test_errors(model: TrainedModel, pairs: list[Pair]) -> dict[str, float]:
    """Return each field's mean relative L2 error."""
    errors: dict[str, list[float]] = {field.name: [] for field in model.fields}
    for group in model.groups:
        for pair in pairs:
            meshes = MeshPair(pair.coarse.mesh, pair.fine.mesh, group.association, group.axes)
            coarse = pair.coarse.gather_fields(meshes.coarse, group.fields)
            predicted = PredictionPipeline(group, meshes).predict_fields(coarse).values
            truth = pair.fine.gather_fields(meshes.fine, group.fields)
            for field, *values in zip(group.fields, predicted, truth, strict=True):
                errors[field.name].append(compute_relative_error(*values))
    return {name: float(np.mean(values)) for name, values in errors.items()}


if __name__ == "__main__":
    write_study(*map(Path, sys.argv[1:]))
