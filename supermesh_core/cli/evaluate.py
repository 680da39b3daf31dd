from pathlib import Path
from typing import Annotated

import typer

from supermesh_core.cli.options import (
    FieldNames,
    Force,
    Model,
    Quantities,
    StudyStep,
    parse_field_mapping,
    parse_quantity_options,
)
from supermesh_core.cli.output import print_table, show_progress


def evaluate(
    study: Annotated[Path, typer.Argument(help="A directory with coarse/ and fine/.")],
    model: Model,
    quantity: Quantities = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write all figures to this file.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a report with pictures.")
    ] = None,
    box: Annotated[
        tuple[float, float, float, float, float, float] | None,
        typer.Option(
            metavar="XMIN XMAX YMIN YMAX ZMIN ZMAX", help="Score the peak in this box too."
        ),
    ] = None,
    solve_times: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="COARSE FINE", help="In seconds; says when training pays for itself."),
    ] = None,
    field: FieldNames = None,
    step: StudyStep = None,
    force: Force = False,
) -> None:
    """Score a model on pairs that it was not trained on, beside the baselines."""
    from supermesh_core.study.evaluation import summary
    from supermesh_core.study.evaluation.evaluate import evaluate as evaluate_study
    from supermesh_core.study.evaluation.quantities import describe_quantities

    with show_progress("Evaluating") as update_progress:
        evaluation = evaluate_study(
            study,
            model,
            quantities=parse_quantity_options(quantity),
            json_file=json_file,
            report=report,
            box=box,
            solve_times=solve_times,
            fields=parse_field_mapping(field),
            step=step,
            force=force,
            progress=update_progress,
        )
    for name, scores in evaluation.summary().items():
        heading, rows = summary.build_table(scores)
        print_table([name, *heading[1:]], rows)
        typer.echo(" ".join(summary.list_field_remarks(scores)) + "\n")
    for heading, rows, remark in describe_quantities(evaluation.quantities):
        print_table(heading, rows)
        typer.echo(remark + "\n")
    typer.echo("\n".join(summary.list_remarks(evaluation)))
    for path in filter(None, (json_file, report)):
        typer.echo(f"Wrote {path}", err=True)
