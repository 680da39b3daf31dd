"""The paper's flows: SuperMesh beside interpolation and the paper's MGN. Run it again to resume."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from common import Options, parse_arguments, print_heading, print_row
from studies import generate_data_set, get_model_path, read_grid_pairs, train_model

from supermesh_core import Model, load_model
from supermesh_core.datasets.generate import Recipe
from supermesh_core.datasets.motorbike import WIND_SPEED
from supermesh_core.grids.grid_mesh import GridMesh
from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.metrics import compute_relative_error

TRAINING_SECONDS = {  # of each network, by study
    "cylinder": 120,
    "cylinder/sampled": 60,
    "motorbike": 300,
    "kolmogorov": 150,
    "kolmogorov/sampled": 60,
}
METHODS = ("interpolation", "MGN", "regression", "network")
ResultsByMethod = dict[str, dict[str, Any]]


def find_directories(options: Options, study_name: str) -> tuple[Path, dict[str, Path]]:
    """Generate the study, and return its training directory and its test directories by label."""
    name, _, variant = study_name.partition("/")
    root = generate_data_set(options, Recipe(name))
    tests = {"unseen cases": root / "test" / variant, "later frames": root / variant / "later"}
    return root / variant, {label: path for label, path in tests.items() if path.exists()}


def load_or_train_model(options: Options, study_name: str, method: str) -> Model:
    """`regression` is the default training with a network too briefly trained to be selected."""
    if method == "interpolation":
        return load_model(method)
    name = f"{study_name.replace('/', '-')}-{method}"
    path = get_model_path(options, name)
    if path.exists() and not path.with_suffix(".npz.checkpoint").exists():
        return load_model(path)
    training_options: dict[str, dict[str, Any]] = {
        "MGN": {"network": "mgn", "time": TRAINING_SECONDS[study_name], "weights_only": True},
        "regression": {"steps": 1},
        "network": {"time": TRAINING_SECONDS[study_name], "weights_only": True},
    }
    directory, _ = find_directories(options, study_name)
    return train_model(options, directory, name, **training_options[method])


def compute_pressure_forces(grid: pv.UnstructuredGrid) -> Array:
    """Return drag and lift over the dynamic pressure, on the boundary inside the wind tunnel."""
    mesh = GridMesh(grid).mesh
    centres = mesh.facets.compute_centres(mesh.points).T
    is_on_body = ((centres > mesh.bounds[0] + 1e-3) & (centres < mesh.bounds[1] - 1e-3)).all(1)
    areas = np.linalg.norm(mesh.facets.compute_area_vectors(mesh.points), axis=0) / 2
    forces = mesh.facet_normals[::2] @ (areas * is_on_body * grid["p"][mesh.facet_owners])
    return forces / (WIND_SPEED**2 / 2)


def compute_energy_spectrum(grid: pv.UnstructuredGrid) -> Array:
    """Return the kinetic energy at each integer wave number."""
    resolution = round(grid.n_points**0.5) - 1
    indices = np.rint(grid.points[:, :2] / (2 * np.pi) * resolution).astype(int) % resolution
    velocity = np.zeros((resolution, resolution, 2))
    velocity[tuple(indices.T)] = grid["U"][:, :2]
    energies = (np.abs(np.fft.fft2(velocity, axes=(0, 1)) / resolution**2) ** 2).sum(2) / 2
    frequencies = np.fft.fftfreq(resolution, 1 / resolution)
    wave_numbers = np.rint(np.hypot(frequencies[:, None], frequencies)).astype(int)
    return np.bincount(wave_numbers.ravel(), energies.ravel())


QUANTITIES: dict[str, Callable[[pv.UnstructuredGrid], Array]] = {
    "motorbike": compute_pressure_forces,
    "kolmogorov": compute_energy_spectrum,
}


def score_method(options: Options, study_name: str, method: str, directory: Path) -> dict[str, Any]:
    """The `quantities` of each case are those of the prediction, the fine and the coarse run."""
    model = load_or_train_model(options, study_name, method)
    errors, quantities, refused_count = [], [], 0
    for coarse, fine in read_grid_pairs(directory):
        result = model.predict(coarse, fine, extrapolate=True)
        names = sorted({*fine.point_data, *fine.cell_data} & {"U", "p", "vorticity"})
        errors.append([compute_relative_error(result[name], fine[name]) for name in names])
        refused_count += result["supermesh_status"][0].startswith("extrapolated")
        if compute_quantity := QUANTITIES.get(study_name):
            quantities.append([compute_quantity(grid).tolist() for grid in (result, fine, coarse)])
    return {
        "errors": dict(zip(names, np.mean(errors, 0).tolist(), strict=True)),
        "quantities": quantities,
        "steps": model.trained.training["steps"] if model.trained else 0,
        "refused": refused_count,
    }


def print_force_table(results: ResultsByMethod) -> None:
    print_heading("mean error of the pressure", "drag", "lift")
    forces = {}
    for method, result in results.items():
        forces[method], fine, coarse = np.swapaxes(result["quantities"], 0, 1)
    for label, values in (forces | {"the coarse run": coarse}).items():
        print_row(label, *(f"{error:.1%}" for error in np.abs(values / fine - 1).mean(0)))


def print_spectrum_table(results: ResultsByMethod) -> None:
    bands = [range(1, 5), range(5, 9), range(9, 17), range(17, 33), range(33, 65)]
    labels = (f"{band[0]} to {band[-1]}" for band in bands)
    print_heading("energy over the fine run's, at wave numbers", *labels)
    for method, result in results.items():
        predicted, fine = np.mean([spectra[:2] for spectra in result["quantities"]], 0)
        print_row(method, *(f"{predicted[band].sum() / fine[band].sum():.2f}" for band in bands))


def print_high_resolution_errors(options: Options) -> None:
    """Predict on 1024² cells. Every fourth point along an axis is a point of the fine run."""
    model, errors = load_or_train_model(options, "kolmogorov", "network"), []
    for coarse, fine in read_grid_pairs(find_directories(options, "kolmogorov")[1]["unseen cases"]):
        result = model.predict(coarse, extrapolate=True, refinement=8 if options.is_quick else 32)
        sampled = fine.copy().sample(result)
        errors.append([compute_relative_error(sampled[n], fine[n]) for n in ("U", "vorticity")])
    velocity_error, vorticity_error = np.mean(errors, 0)
    print(
        f"\nOn {result.n_points:,} points: U {velocity_error:.3f}, vorticity {vorticity_error:.3f}"
    )


def main() -> None:
    study_names, options = parse_arguments(__doc__, TRAINING_SECONDS)
    print_heading("study", "tested on", "field", *METHODS, "steps", "refused")
    results_by_study = {}
    for study_name in study_names:
        for label, directory in find_directories(options, study_name)[1].items():
            results_by_study[study_name] = results = {
                method: options.get_cached_result(
                    f"{study_name.replace('/', '-')}-{method}-{label}",
                    partial(score_method, options, study_name, method, directory),
                )
                for method in METHODS
            }
            steps = f"{results['MGN']['steps']}, {results['network']['steps']}"
            for name in results["network"]["errors"]:
                errors = (f"{result['errors'][name]:#.3g}" for result in results.values())
                print_row(study_name, label, name, *errors, steps, results["network"]["refused"])
    if "motorbike" in results_by_study:
        print_force_table(results_by_study["motorbike"])
    if "kolmogorov" in results_by_study:
        print_spectrum_table(results_by_study["kolmogorov"])
        print_high_resolution_errors(options)


if __name__ == "__main__":
    main()
