"""Measure the detector of L2-projected nodal values on bodies that it was not fitted to.

python benchmarks/projection.py [--fit]

`--fit` first refits `supermesh_core/predictors/projection_weights.json`, on the training families.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, pairwise

import numpy as np
import skfem
import torch
from scipy.sparse import diags
from scipy.sparse.linalg import splu

from supermesh_core.datasets.case import Case
from supermesh_core.datasets.fem import LinearElements, compute_equivalent_scalar
from supermesh_core.datasets.generate import Recipe
from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.predictors import projection

# The points, the simplices, and for each load the tensor or the vector in each cell.
Solution = tuple[Array, Array, Array]
TRAINING_BODY_COUNTS = {"stress-2d": 240, "field-2d": 240, "stress-3d": 120}
TEST_BODY_COUNTS = {"stress-2d": 90, "field-2d": 90, "stress-3d": 18}
TRAINING_BLOCKS, TEST_BLOCKS = 300, 50
SAMPLED_NODES, BATCH_NODES, BATCH_FIELDS, WIDTH, STEP_COUNT = 128, 64, 64, 32, 12_000


def solve_bodies(name: str, count: int, is_test: bool) -> Iterator[Solution]:
    """Solve the coarse meshes of the data set `name`."""
    for index in range(count):
        Recipe(name).load_solver()(case := Case(index, is_test, levels=("coarse",)))
        grids = case.results["coarse"]
        cells = np.array(grids[0].cell_connectivity).reshape(grids[0].n_cells, -1)
        yield np.array(grids[0].points), cells, np.array([g["element_components"] for g in grids])


def solve_blocks(dimension: int, count: int, is_test: bool) -> Iterator[Solution]:
    """Solve clamped blocks on structured meshes, some of them notched or perturbed."""
    random = np.random.default_rng([dimension, is_test])
    for _ in range(count):
        minima, maxima = {2: ([8, 4], [45, 22]), 3: ([6, 3, 3], [22, 8, 8])}[dimension]
        shape = np.array(random.integers(minima, maxima))
        axes = [
            np.arange(n) ** random.choice([1, 1, 1.2]) * random.uniform(0.6, 1.2) for n in shape
        ]
        mesh = (skfem.MeshTri if dimension == 2 else skfem.MeshTet).init_tensor(*axes)
        points, cells = np.pad(mesh.p.T, ((0, 0), (0, 3 - dimension))), mesh.t.T
        if random.random() < 0.3:
            corner = points.max(0)[:2] * random.uniform(0.45, 0.7, 2)
            cells = cells[~(points[cells].mean(1)[:, :2] > corner).all(1)]
            used, cells = np.unique(cells, return_inverse=True)
            points, cells = points[used], cells.reshape(-1, dimension + 1)
        x = points / points.max(0).clip(min=1e-9)
        if random.random() < 0.3:
            points += ((x > 0) & (x < 1)) * random.uniform(-0.12, 0.12, points.shape)
        elements = LinearElements(points, cells)
        distributions = [
            np.ones(len(x)),
            x[:, 0] > 0.999,
            x[:, 1] > 0.999,
            (10 * x[:, 0] - 9).clip(0, 1) - random.uniform(0, 0.2),
            np.exp(-30 * ((x - random.choice(x)) ** 2).sum(1)),
        ]
        directions = np.vstack([np.eye(dimension), random.normal(size=(2, dimension))])
        forces = [
            np.outer(random.choice(directions), distribution * elements.point_volumes)
            for distribution in random.choice(distributions, 3)
        ]
        is_fixed, poisson = np.tile(x[:, 0] == 0, (dimension, 1)), random.uniform(0.15, 0.4)
        yield (
            points,
            cells,
            elements.solve_stress_components(poisson, True, is_fixed, np.array(forces)),
        )


def generate_fields(solutions: Iterable[Solution]) -> Iterator[tuple[str, Nodes, Array]]:
    """Yield each load's nodal values by each method, and analytic fields on the same mesh."""
    random = np.random.default_rng(0)
    for points, cells, loads in solutions:
        dimension, elements = cells.shape[1] - 1, LinearElements(points, cells)
        corners = list(combinations(range(dimension + 1), dimension))
        faces = Cells.from_table(cells[:, corners].reshape(-1, dimension))
        boundary = faces.find_unpaired()
        owners = boundary // len(corners)
        mesh = Mesh(points, Cells.from_table(cells), dimension, faces.select(boundary), owners)
        frame = CoordinateFrame.from_mesh(mesh, tuple(range(dimension)))
        nodes = Nodes.from_mesh(mesh, "point", frame)
        weighted = mesh.incidence.T @ diags(elements.volumes)
        mass = (weighted @ mesh.incidence + diags(weighted.sum(1).A1)) / (dimension + 2)
        project = splu(mass.tocsc()).solve
        for components in loads:
            magnitudes, x = compute_equivalent_scalar(components), frame.normalize_points(points).T
            first, second = random.normal(0, 3, (2, dimension))
            analytic = [
                1 + ((x + 0.5) @ first / 3) ** 2,
                random.uniform(1, 3) + np.sin(x @ first) * np.cos(x @ second),
                random.random()
                + np.exp(-20 * random.random() * ((x - random.choice(x)) ** 2).sum(1)),
            ]
            for method, values in [
                *(("averaged", elements.average_to_points(magnitudes, w)) for w in (False, True)),
                *(
                    (
                        "averaged",
                        compute_equivalent_scalar(elements.average_to_points(components, w)),
                    )
                    for w in (False, True)
                ),
                ("projected", project(weighted @ magnitudes)),
                ("projected", compute_equivalent_scalar(project(weighted @ components))),
                ("analytic", random.choice(analytic)),
            ]:
                if values.any():
                    yield method, nodes, nodes.gather_values(values[:, None])


def fit_detector(solutions: Iterable[Solution]) -> None:
    """Fit the perceptron by logistic regression on its mean over nodes, and write its weights."""
    random, samples, labels = np.random.default_rng(0), [], []
    for method, nodes, values in generate_fields(solutions):
        features, weights = projection.compute_projection_features(nodes, values)
        samples.append(random.choice(features, SAMPLED_NODES, p=weights))
        labels.append(method == "projected")
    inputs, targets = torch.tensor(np.array(samples)), torch.tensor(labels)
    mean, spread = inputs.mean((0, 1)), inputs.std((0, 1))
    inputs.sub_(mean).div_(spread)
    torch.manual_seed(0)
    layers = [
        (
            (torch.randn(shape) / shape[0] ** 0.5).requires_grad_(),
            torch.zeros(shape[1]).requires_grad_(),
        )
        for shape in pairwise([len(mean), WIDTH, WIDTH, 1])
    ]
    optimiser = torch.optim.AdamW(chain(*layers), 1e-2, weight_decay=0.01)
    for step in range(STEP_COUNT):
        optimiser.param_groups[0]["lr"] = 1e-2 * (1 - step / STEP_COUNT)
        rows = torch.randint(len(inputs), (BATCH_FIELDS, 1))
        batch = inputs[rows, torch.randperm(SAMPLED_NODES)[:BATCH_NODES]]
        scores = projection.apply_perceptron(layers, batch).mean(1)
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            scores, targets[rows[:, 0]].float()
        ).backward()
        optimiser.step()
    with torch.no_grad():
        scores = torch.cat(
            [projection.apply_perceptron(layers, x).mean(1) for x in inputs.split(999)]
        )
        layers[-1][1].sub_(scores[~targets].quantile(0.999))  # a score above 0 is refused
        layers[0][0].div_(spread[:, None])
        layers[0][1].sub_(mean @ layers[0][0])
        rounded = [[x.double().round(decimals=4).tolist() for x in layer] for layer in layers]
    projection.WEIGHTS_PATH.write_text(json.dumps(rounded) + "\n", encoding="utf-8")


def print_refusals(label: str, solutions: Iterable[Solution]) -> None:
    """Print how many fields of each method are refused."""
    scores: dict[str, list[float]] = {}
    for method, nodes, values in generate_fields(solutions):
        scores.setdefault(method, []).append(projection.compute_projection_score(nodes, values))
    counts = (f"{method} {np.count_nonzero(s)} of {len(s)}" for method, s in scores.items())
    print(f"{label}: refused", ", ".join(counts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true")
    if parser.parse_args().fit:
        bodies = (solve_bodies(name, count, False) for name, count in TRAINING_BODY_COUNTS.items())
        blocks = (solve_blocks(dimension, TRAINING_BLOCKS, False) for dimension in (2, 3))
        fit_detector(chain(*bodies, *blocks))
    for dimension in (2, 3):
        print_refusals(f"{dimension}D blocks", solve_blocks(dimension, TEST_BLOCKS, True))
    for name, count in TEST_BODY_COUNTS.items():
        print_refusals(name, solve_bodies(name, count, True))


if __name__ == "__main__":
    main()
