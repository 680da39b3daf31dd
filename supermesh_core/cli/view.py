from pathlib import Path
from typing import Annotated

import typer

from supermesh_core.cli.options import (
    Extrapolate,
    FieldNames,
    Force,
    Quantities,
    StudyStep,
    parse_field_mapping,
    parse_quantity_options,
)
from supermesh_core.cli.process import defer_unused_imports, pause_garbage_collection
from supermesh_core.viewer.opengl import start_opengl_check


def view(
    coarse: Annotated[
        Path | None, typer.Argument(help="A coarse result or a study; by default a sample.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="A model file or a shipped model.")
    ] = None,
    truth: Annotated[Path | None, typer.Option(help="The fine run of COARSE.")] = None,
    screenshot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Only write an image of the panes.")
    ] = None,
    quantity: Quantities = None,
    field: FieldNames = None,
    step: StudyStep = None,
    extrapolate: Extrapolate = False,
    port: Annotated[int, typer.Option(help="On 127.0.0.1; by default a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    force: Force = False,
) -> None:
    """Inspect a prediction and its error in the browser."""
    if not screenshot:
        start_opengl_check()
    with pause_garbage_collection():
        defer_unused_imports()
        from supermesh_core.viewer.view import view as open_viewer

    open_viewer(
        coarse,
        model,
        truth,
        quantities=parse_quantity_options(quantity),
        screenshot=screenshot,
        fields=parse_field_mapping(field),
        step=step,
        extrapolate=extrapolate,
        port=port,
        browser=browser,
        force=force,
    )
    if screenshot:
        typer.echo(f"Wrote {screenshot}", err=True)
