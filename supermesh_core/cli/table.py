"""The `table` subcommand."""

from pathlib import Path
from typing import Annotated

import typer

from supermesh_core.cli.options import (
    Extrapolate,
    FieldNames,
    Force,
    Model,
    Quantities,
    parse_field_mapping,
    parse_quantity_options,
)
from supermesh_core.cli.output import print_message, show_progress


def table(
    study: Annotated[Path, typer.Argument(help="A directory with coarse/ and, if any, fine/.")],
    model: Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.csv", help="The table to write.")
    ],
    quantity: Quantities = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Plot each quantity against each parameter."),
    ] = None,
    field: FieldNames = None,
    extrapolate: Extrapolate = False,
    force: Force = False,
) -> None:
    """Tabulate quantities, each with an error band, for every coarse run of a study."""
    from supermesh_core.study.table.table import compute_table

    with show_progress("Predicting") as update_progress:
        result = compute_table(
            study,
            model,
            parse_quantity_options(quantity),
            output=output,
            plot=plot,
            fields=parse_field_mapping(field),
            extrapolate=extrapolate,
            force=force,
            progress=update_progress,
        )
    for message in result.list_messages():
        print_message(message)
    for path in filter(None, (output, plot)):
        print_message(f"Wrote {path}")
