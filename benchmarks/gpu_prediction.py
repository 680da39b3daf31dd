"""Prediction time on a GPU and on the CPU, and the difference of their values. It needs no VTK.

python benchmarks/gpu_prediction.py [--points N ...] [--general-points N ...]
"""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.device import resolve_device
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.model_file import find_model_path, read_model
from supermesh_core.predictors.pipeline import PredictionPipeline

POINT_COUNT_RATIO, SIZE_RATIO = 12, 50


def build_graded_square(point_count: int) -> Mesh:
    """Return irregular, randomly numbered triangles that shrink by `SIZE_RATIO` to one corner."""
    side, random = round(point_count**0.5), np.random.default_rng(point_count)
    lattice = np.indices((side, side)).reshape(2, -1).T.astype(float)
    lattice += ((lattice > 0) & (lattice < side - 1)) * random.uniform(-0.2, 0.2, lattice.shape)
    indices, points = random.permutation(side * side).astype(np.int32), np.zeros((side * side, 3))
    points[indices, :2] = np.expm1(np.log(SIZE_RATIO) * lattice / (side - 1)) / (SIZE_RATIO - 1)
    grid = indices.reshape(side, side)
    a, b, c, d = (x.ravel() for x in (grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]))
    triangles = np.column_stack([a, b, c, a, c, d]).reshape(-1, 3)
    return Mesh.from_polygons(points, Cells.from_table(triangles))


def copy_without_caches(mesh: Mesh) -> Mesh:
    """Return `mesh` without the properties that an earlier prediction computed."""
    cells = Cells(mesh.cells.offsets, mesh.cells.connectivity)
    return Mesh(mesh.points, cells, mesh.dimension, mesh.facets, mesh.facet_owners)


@contextmanager
def print_duration(label: str) -> Iterator[None]:
    """Print the wall-clock time of the block."""
    start = time.perf_counter()
    yield
    print(f"{label}: {time.perf_counter() - start:.3f} s", flush=True)


def time_prediction(model_name: str, meshes: list[Mesh], device: str, repeat_count: int) -> Array:
    """Time a prediction on new meshes, then further ones. Return the values and the band."""
    (model,) = read_model(find_model_path(model_name)).groups
    coarse, fine = map(copy_without_caches, meshes)
    values = 2 + np.sin(6 * coarse.points[:, :1]) * np.cos(5 * coarse.points[:, 1:2])
    label = f"{model_name}, {len(fine.points):,} points, {device}"
    with print_duration(f"{label}, new meshes"):
        pair = MeshPair(coarse, fine, "point", (0, 1), device=device)
        pipeline = PredictionPipeline(model, pair)
        prediction = pipeline.predict_fields([pipeline.gather_values(values)])
    for _ in range(repeat_count):
        with print_duration(f"{label}, same meshes"):
            prediction = pipeline.predict_fields([pipeline.gather_values(values)])
    assert prediction.bands
    return pair.fine.scatter_values(np.hstack(prediction.values + prediction.bands))


def compare_devices(model_name: str, point_count: int) -> None:
    """Time both devices on one pair of meshes, and print the difference of their results."""
    meshes = [build_graded_square(n) for n in (point_count // POINT_COUNT_RATIO, point_count)]
    actual = time_prediction(model_name, meshes, "cuda", repeat_count=3)
    expected = time_prediction(model_name, meshes, "cpu", repeat_count=1)
    differences = np.abs(actual - expected).max(0) / np.abs(expected[:, 0]).max()
    print("Largest difference over the peak: values {:.1e}, band {:.1e}".format(*differences))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="*", default=[250_000, 2_000_000, 10_000_000])
    parser.add_argument("--general-points", type=int, nargs="*", default=[250_000])
    options = parser.parse_args()
    with print_duration("Importing torch"):
        resolve_device("cuda", 0)
        import torch
    print(f"{torch.cuda.get_device_name()}; search by {'CuPy' if find_spec('cupy') else 'scipy'}")
    print("The first prediction of each network includes loading its GPU kernels.")
    for model_name, point_counts in (
        ("plate-geometry", options.points),
        ("stress-2d", options.general_points),
    ):
        for point_count in [4096, *point_counts]:
            compare_devices(model_name, point_count)
    print(f"Peak memory of torch: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
