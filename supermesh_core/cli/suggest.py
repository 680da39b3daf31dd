from pathlib import Path
from typing import Annotated

import typer

from supermesh_core.cli.options import Fields, parse_field_names


def suggest(
    study: Annotated[Path, typer.Argument(help="A directory with coarse/ and, if any, fine/.")],
    count: Annotated[int, typer.Option("--count", "-n", help="The number of runs to list.")],
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", help="Prefer runs that this model predicts worst."),
    ] = None,
    fields: Fields = None,
) -> None:
    """List the coarse runs to solve on a fine mesh next, one per line."""
    from supermesh_core.study.suggest import suggest as suggest_runs

    for name in suggest_runs(study, count, model, fields=parse_field_names(fields)):
        typer.echo(name)
