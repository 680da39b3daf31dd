"""The `demo` subcommand."""

from pathlib import Path
from typing import Annotated

import typer

from supermesh_core.cli.options import Force
from supermesh_core.cli.output import print_table

_MODEL_NAME, _FIELD_NAME = "plate-geometry", "von_mises"


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to write to.")] = (
        Path("supermesh-demo")
    ),
    force: Force = False,
) -> None:
    """Predict a sample plate that the model has not seen, and compare with its fine run."""
    from supermesh_core.io.results import read_result
    from supermesh_core.io.writing import write_result
    from supermesh_core.model.model import load_model
    from supermesh_core.predictors.metrics import compute_relative_error
    from supermesh_core.storage import check_output_path, get_bundled_path
    from supermesh_core.study.evaluation.comparison import Comparison
    from supermesh_core.study.evaluation.figures import draw_comparison, save_figure
    from supermesh_core.study.evaluation.panes import ScalarSelection

    sample_directory = get_bundled_path("examples") / "samples" / _MODEL_NAME
    input_paths = [sample_directory / level / "sample.vtu" for level in ("coarse", "fine")]
    grid_path = check_output_path(output / "prediction.vtu", force, inputs=input_paths)
    picture_path = check_output_path(output / "comparison.png", force, inputs=input_paths)

    coarse, truth = map(read_result, input_paths)
    comparison = Comparison(load_model(_MODEL_NAME), coarse, truth, extrapolate=False)
    stress = comparison[_FIELD_NAME]
    assert stress.truth is not None
    figure = draw_comparison(ScalarSelection(comparison, _FIELD_NAME))
    write_result(comparison.prediction, grid_path, force)
    save_figure(figure, picture_path, force)

    typer.echo(
        f"Von Mises stress in a plate, from {coarse.n_points:,} to {truth.n_points:,} points:"
    )
    values_by_method = {
        "interpolation": stress.interpolated,
        "SuperMesh": stress.predicted,
        "fine run": stress.truth,
    }
    rows = [
        (name, f"{compute_relative_error(values, stress.truth):.3f}", f"{values.max() / 1e6:.0f}")
        for name, values in values_by_method.items()
    ]
    print_table(("", "relative L2 error", "peak (MPa)"), rows)
    typer.echo(f"Wrote {grid_path} and {picture_path}")
