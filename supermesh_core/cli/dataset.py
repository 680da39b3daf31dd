"""The `dataset` subcommand."""

from pathlib import Path
from typing import Annotated

import typer

from supermesh_core.cli.options import Force
from supermesh_core.cli.output import print_message, show_progress
from supermesh_core.datasets.catalog import DATA_SETS


def dataset(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(DATA_SETS)}.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory for the study.")],
    cases: Annotated[int | None, typer.Option(min=1, help="The number of coarse runs.")] = None,
    pairs: Annotated[
        int | None, typer.Option(min=0, help="How many of them are also solved on a fine mesh.")
    ] = None,
    test_cases: Annotated[
        int | None, typer.Option(min=0, help="The number of further pairs, written to test/.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the cases' parameters.")] = 0,
    paper_labels: Annotated[
        bool,
        typer.Option(
            "--paper-labels", help="Give a plate's point one adjacent cell's value, not their mean."
        ),
    ] = False,
    force: Force = False,
) -> None:
    """Solve the study of a bundled model. Run it again to resume, or to add cases."""
    from supermesh_core.datasets.generate import Recipe, generate_study

    recipe = Recipe(name, cases, pairs, test_cases, seed, paper_labels)
    with show_progress("Solving") as update_progress:
        generate_study(recipe, output, force, update_progress)
    counts = "{} coarse runs, {} pairs, {} test cases".format(*recipe.resolve_counts())
    print_message(f"Wrote {output}: {counts}")
