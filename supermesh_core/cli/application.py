"""The subcommands and the global options."""

from typing import Annotated

import typer

from supermesh_core import __version__
from supermesh_core.cli import (
    dataset,
    demo,
    evaluate,
    models,
    plugin,
    predict,
    suggest,
    table,
    train,
    view,
)

application = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
# typer names each subcommand after its function.
for command in (
    demo.demo,
    predict.predict,
    train.train,
    evaluate.evaluate,
    suggest.suggest,
    table.table,
    view.view,
    dataset.dataset,
    models.models,
    plugin.plugin,
):
    application.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(__version__)
        raise typer.Exit


@application.callback()
def _accept_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Predict fine-mesh simulation results from coarse runs."""
